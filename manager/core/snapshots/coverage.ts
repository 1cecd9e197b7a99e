// Which data snapshots cover, which they leave out and why, and what has to be saved together.
import type { NotCovered } from '../../../shared/api/snapshots.ts';
import { DEFAULT_MAX_PAUSE_MS, type SnapshotConfig } from '../../../shared/model/copies.ts';
import { shortVolumeName } from '../../../shared/model/storage.ts';
import type { Source } from '../../../shared/protocol/staging.ts';
import { isPerNode, isWanted } from '../state/queries.ts';
import type { Service } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { dataSetOf, ownDataOf, projectPathsOf, type Slot, sourcesOf } from '../storage/data-sets.ts';
import {
  anonymousTargetsOf,
  dataNameOf,
  dataOf,
  isLocalOn,
  isNetworkedOn,
  isSoleReplica,
  type Mounted,
  stickyOf,
} from '../storage/mounts.ts';
import { isPartOf } from '../storage/repinning.ts';
import type { PartMount } from './sets.ts';

const DEFAULT_MAX_FOLDER_BYTES = 50 * 2 ** 30;

/** A volume or folder on a node that a slot writes, or a path in its project's folder that it reads. */
export interface Use extends Slot {
  stack: string;
  nodeId: string;
  name: string;
  target?: string;
  isReadOnly?: true;
  /** The service's slot is its node. */
  isGlobal: boolean;
  config: SnapshotConfig;
}

/** The data on one node that is saved as of one instant. */
export interface PlannedSet {
  nodeId: string;
  uses: Use[];
  /** The names that are written, with those inside others. */
  names: string[];
  sources: Omit<Source, 'bytes'>[];
  method: NonNullable<SnapshotConfig['method']>;
  maxPauseMs: number;
}

/** Whether a replicated service has that slot now, or would when scaled up from 0. */
export function hasSlot({ replicas, skippedSlots }: Service, slot: string): boolean {
  const number = Number(slot);
  return number <= Math.max(1, replicas) + skippedSlots.length && !skippedSlots.map(Number).includes(number);
}

/** The slots that may have data, each with the node that it is on. */
function placesOf(state: State, service: Service): { slot: string; nodeId: string }[] {
  const places = isPerNode(service)
    ? state
        .tasksOf(service.name)
        .flatMap(({ nodeId, status }) => (nodeId && status.containerId ? { slot: nodeId, nodeId } : []))
    : [...state.pins.byService.of(service.name).values()].filter(
        ({ slot, unprovenBy }) => unprovenBy === undefined && hasSlot(service, slot),
      );
  return [...new Map(places.map(({ slot, nodeId }) => [`${slot} ${nodeId}`, { slot, nodeId }])).values()];
}

/** What snapshots save of a service, unless a node finds it too large. */
export function usesOf(state: State, service: Service): Use[] {
  const { name, stack, spec, snapshot: config = {} } = service;
  if (config === false) return [];
  return placesOf(state, service).flatMap(({ slot, nodeId }) => {
    const common = { service: name, stack, slot, nodeId, config, isGlobal: isPerNode(service) };
    const written = ownDataOf(state, common, nodeId).map(
      (data): Use => ({ ...common, name: dataNameOf(state.nodes.get(nodeId), data), target: data.target }),
    );
    const read = written.length > 0 ? projectPathsOf(state, spec, slot) : [];
    return [...written, ...read.map((path): Use => ({ ...common, name: path, isReadOnly: true }))];
  });
}

function whyNotCovered(state: State, service: Service, mounted: Mounted, nodeId?: string): string | undefined {
  if (!isLocalOn(state, nodeId, mounted))
    return isNetworkedOn(state, nodeId, mounted) ? 'it is on network storage' : undefined;
  if (!mounted.writes)
    return state.pins.byData.of(`${mounted.kind} ${mounted.name}`).size > 0 ? undefined : 'it is only read';
  if (service.snapshot === false) return 'x-berth.snapshot is false';
  return mounted.sticky === false ? 'x-berth.sticky is false' : undefined;
}

/** What the Compose file and the inventories show to be left out. Only an attempt finds folders that are too large. */
export function notCoveredOf(state: State, service: Service): NotCovered[] {
  const { name, spec } = service;
  const task = state.tasksOf(name).findLast((each) => isWanted(each) && each.nodeId !== undefined);
  const nodeId = placesOf(state, service)[0]?.nodeId ?? task?.nodeId;
  const covered = new Set(usesOf(state, service).map((use) => use.name));
  const mounted = dataOf(state, spec).flatMap((each) => {
    const reason = covered.has(each.name) ? undefined : whyNotCovered(state, service, each, nodeId);
    return reason ? { service: name, data: shortVolumeName(each.name), reason } : [];
  });
  const anonymous = (task && !isSoleReplica(service) ? anonymousTargetsOf(task) : [])
    .filter((target) => isPerNode(service) || stickyOf(spec.placement, target) !== true)
    .map((data) => ({ service: name, data, reason: 'it is an anonymous volume of one of several replicas' }));
  return [...mounted, ...anonymous];
}

/** What the node is asked to measure for data of that name. The most generous of its users' limits counts. */
export function requestFor(uses: Use[], name: string): Omit<Source, 'bytes'> & { limitBytes?: number } {
  const own = uses.filter((use) => use.name === name);
  const isReadOnly = own.every((use) => use.isReadOnly);
  const exclude = isReadOnly ? [] : [...new Set(own.flatMap(({ config }) => config.exclude ?? []))];
  const limitBytes = Math.max(...own.map(({ config }) => config.maxFolderBytes ?? DEFAULT_MAX_FOLDER_BYTES));
  return {
    name,
    ...(isReadOnly && { isReadOnly }),
    ...(exclude.length > 0 && { exclude }),
    ...(name.startsWith('/') && { limitBytes }),
  };
}

/**
 * The set that holds a slot's data. `onNode` has all the uses on the slot's node, but for those that are left out. Where
 * its services differ, the method is the safest of theirs.
 */
export function planSet(state: State, onNode: Use[], { service, slot, nodeId }: Use): PlannedSet | undefined {
  const written = onNode.filter(({ isReadOnly }) => !isReadOnly);
  const seeds = written.filter((use) => use.service === service && use.slot === slot).map(({ name }) => name);
  if (seeds.length === 0) return undefined;
  const covered = new Set(written.map(({ name }) => name));
  // A folder around a seed belongs to the set too, or the two would be saved, and restored, over each other.
  let names: string[] = [];
  for (let next = seeds; next.length > names.length; ) {
    names = dataSetOf(state, nodeId, next, { skips: (name) => !covered.has(name) }).names;
    next = [...covered].filter((outer) => names.some((name) => isPartOf(outer, name)));
  }
  const writers = written.filter(({ name }) => names.includes(name));
  const read = onNode.filter(
    (use) =>
      use.isReadOnly &&
      writers.some((writer) => writer.service === use.service && writer.slot === use.slot) &&
      !names.some((name) => isPartOf(name, use.name)),
  );
  const uses = [...writers, ...read];
  const methods = writers.map(({ config }) => config.method ?? 'pause');
  const maxPausesMs = writers.flatMap(({ config }) => config.maxPauseMs ?? []);
  return {
    nodeId,
    uses,
    names,
    sources: sourcesOf({ names, readOnly: [...new Set(read.map(({ name }) => name))] }),
    method: (['stop', 'pause'] as const).find((method) => methods.includes(method)) ?? 'live',
    maxPauseMs: maxPausesMs.length > 0 ? Math.min(...maxPausesMs) : DEFAULT_MAX_PAUSE_MS,
  };
}

export function mountsOfSource({ uses }: PlannedSet, source: string, nodeName: string): PartMount[] {
  return uses
    .filter(({ name }) => isPartOf(source, name))
    .map(({ stack, service, slot, isGlobal, name, target }) => ({
      ...{ stack, service, slot: isGlobal ? nodeName : slot },
      target: name === source ? target : undefined,
    }));
}
