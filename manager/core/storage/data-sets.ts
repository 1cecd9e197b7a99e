// A data set is the data on one node that has to be copied together and as of one instant: some volume or folder, all the
// data of the slots that use it, and so on.

import { posix } from 'node:path';
import { isVolumeName } from '../../../shared/model/storage.ts';
import { baseOf, holdsRoom, isPerNode } from '../state/queries.ts';
import type { Node, Spec } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { hasVolume } from './inventory.ts';
import { dataNameOf, dataOf, isLocalOn, isUnnamed, type Mounted, pinsOn } from './mounts.ts';
import { isPartOf, pinsOf, usersOf, volumesOf } from './repinning.ts';

export interface Slot {
  service: string;
  slot: string;
}

export interface DataSet {
  nodeId: string;
  /** Data names, sorted. A path may be inside another. */
  names: string[];
  /** What the slots only read, such as files in their project's folder. Another node needs a copy too. */
  readOnly: string[];
  slots: Slot[];
  /** Anonymous volumes that the node's agent is too old to name. */
  unnamed: { service: string; target: string }[];
}

export interface DataSetOptions {
  /** Where the slots are to run. The set then has whatever else they would need there. */
  to?: Node | 'any node' | undefined;
  /** Data to leave out. It groups no slots. */
  skips?(name: string): boolean;
}

/** The data that a slot writes on a node's own disks, and that holds it there. A global service's slot is its node. */
export function ownDataOf(
  state: State,
  { service: name, slot }: Slot,
  nodeId: string,
): Pick<Mounted, 'kind' | 'name' | 'target'>[] {
  const service = state.services.get(name);
  if (service && isPerNode(service))
    return dataOf(state, service.spec, slot).filter((each) => pinsOn(state, nodeId, each));
  const mounted =
    service && dataOf(state, service.spec, slot).filter((each) => !each.isLifted && isLocalOn(state, nodeId, each));
  return [...state.pins.byService.of(name).values()].flatMap((pin) => {
    // A pin on a mount that the service no longer has doesn't count.
    const mount = mounted
      ? mounted.find(({ kind, name }) => kind === pin.kind && name === pin.name)
      : { target: '', ...pin };
    return mount && pin.slot === slot && pin.nodeId === nodeId && !pin.isLastCopy ? [mount] : [];
  });
}

function namespacesOf({ container: { shares } }: Spec): (string | undefined)[] {
  return [shares?.network, shares?.pid, shares?.ipc];
}

/** The slots on a node that share a namespace with a service, in either direction. */
function sharersOf(state: State, service: string, nodeId: string): Slot[] {
  const own = state.services.get(service)?.spec;
  const shares = (spec: Spec): boolean =>
    namespacesOf(spec).includes(service) || (own !== undefined && namespacesOf(own).includes(spec.service));
  const tasks = [...state.tasksByNode.of(nodeId).values()].filter((task) => holdsRoom(task) && shares(task.spec));
  return tasks.map((task) => ({ service: task.spec.service, slot: baseOf(task) }));
}

/** The paths that a slot binds read-only from its project's folder. */
export function projectPathsOf(state: State, spec: Spec, slot: string): string[] {
  const [file] = state.files.tables.source.get(spec.stack)?.source.files ?? [];
  if (!file || spec.placement.projectNodeId === undefined) return [];
  const read = dataOf(state, spec, slot).filter(({ kind, writes }) => kind === 'path' && !writes);
  return read.map(({ name }) => name).filter((path) => isPartOf(posix.dirname(file), path));
}

export function dataSetOf(state: State, nodeId: string, seeds: string[], { to, skips }: DataSetOptions = {}): DataSet {
  const node = state.nodes.get(nodeId);
  const { inventories } = state.volumes;
  const [names, readOnly] = [new Set(seeds), new Set<string>()];
  const slots = new Map<string, Slot>();
  const unnamed: DataSet['unnamed'] = [];
  const add = ({ service, slot }: Slot): void => {
    if (slots.has(`${service}/${slot}`)) return;
    slots.set(`${service}/${slot}`, { service, slot });
    for (const data of ownDataOf(state, { service, slot }, nodeId)) {
      if (isUnnamed(data)) unnamed.push({ service, target: data.target });
      else if (!skips?.(dataNameOf(node, data))) names.add(dataNameOf(node, data));
    }
    const spec = state.services.get(service)?.spec;
    if (!to || !spec) return;
    for (const read of volumesOf(state, spec, slot).filter(({ writes, isLifted }) => !writes && !isLifted)) {
      const name = dataNameOf(node, read);
      if (!inventories.get(nodeId)?.volumes.includes(name)) continue;
      if (to === 'any node') (state.pins.anyAt(nodeId, read) ? names : readOnly).add(name);
      else if (!hasVolume(inventories.get(to.id), dataNameOf(to, read))) names.add(name);
    }
    for (const path of projectPathsOf(state, spec, slot)) readOnly.add(path);
    for (const sharer of sharersOf(state, service, nodeId)) add(sharer);
  };
  const pins = [...state.pins.byNode.of(nodeId).values()];
  for (const name of names) {
    for (const pin of pins) if (isPartOf(name, dataNameOf(node, pin))) add(pin);
    for (const task of usersOf(state, name, nodeId))
      if (!task.oneOff) add({ service: task.spec.service, slot: baseOf(task) });
  }
  const isCovered = (path: string): boolean => [...names].some((name) => isPartOf(name, path));
  return {
    nodeId,
    names: [...names].sort(),
    readOnly: [...readOnly].filter((path) => !isCovered(path)).sort(),
    slots: [...slots.values()],
    unnamed,
  };
}

/**
 * Data that the users of `moving` have on the node, and that is not among it, as when an update adds a volume. A task
 * that waits for its turn has pinned nothing yet, but Docker creates its volumes with its container.
 */
export function dataOutside(state: State, nodeId: string, moving: string[]): string | undefined {
  const { names, slots } = dataSetOf(state, nodeId, moving);
  const pinned = names.filter((name) => pinsOf(state, name, nodeId).length > 0);
  const coming = slots
    .flatMap(({ service, slot }) => state.slotTasks(service, slot))
    .filter((task) => task.nodeId === nodeId && task.desired === 'ready' && holdsRoom(task))
    .flatMap((task) => dataOf(state, task.spec, baseOf(task)))
    .filter((data) => pinsOn(state, nodeId, data) && !isUnnamed(data))
    .map((data) => dataNameOf(state.nodes.get(nodeId), data));
  return [...pinned, ...coming].find((name) => !moving.includes(name));
}

/** What has to be copied for a set. A path inside another is copied with that one. */
export function sourcesOf({
  names,
  readOnly,
}: Pick<DataSet, 'names' | 'readOnly'>): { name: string; isReadOnly?: true }[] {
  const outermost = (all: string[]): string[] =>
    all.filter((name) => isVolumeName(name) || !all.some((other) => other !== name && isPartOf(other, name)));
  return [
    ...outermost(names).map((name) => ({ name })),
    // A read-only path around a written one is left out, since the two copies would overlap.
    ...outermost(readOnly)
      .filter((path) => !names.some((name) => isPartOf(path, name)))
      .map((name) => ({ name, isReadOnly: true as const })),
  ];
}

export function servicesOf(state: State, { slots }: Pick<DataSet, 'slots'>): string[] {
  return [...new Set(slots.map(({ service }) => service))].filter((name) => state.services.get(name)).sort();
}
