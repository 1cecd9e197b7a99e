// The one checkpoint for the data rules on the manager. Every change to a service (deploy, scale, start, rollback and so on)
// runs inside `withRisksConfirmed`, which compares the services before and after. Until the user confirms, it refuses a
// change that would start a service without its data (the cases below) or as a second writer (duplicate-writers.ts), or
// that might do either because a node can't be asked (absent-nodes.ts).

import { imageName } from '../../../shared/model/writers.ts';
import { Refusal, Unconfirmed } from '../../../shared/util/errors.ts';
import { isEligible } from '../scheduler/affinity/groups.ts';
import { dataKey, type Pin } from '../state/pins.ts';
import { isAnswering, isPerNode, someOf } from '../state/queries.ts';
import type { Node, Service } from '../state/records.ts';
import type { State } from '../state/state.ts';
import type { Transaction } from '../state/transaction.ts';
import { listInWords, namesOf } from '../storage/messages.ts';
import {
  anonymousPinsOf,
  composeHomeOf,
  dataOf,
  describe,
  hasFilesAnywhere,
  holdsData,
  inSlot,
  isLocalOn,
  isPerSlot,
  isSharedOn,
  type Mounted,
  mountedOf,
  nodesWith,
  nodesWithUnmounted,
  presenceOn,
} from '../storage/mounts.ts';
import { hadContainer, isSentAway, projectNodeIdOf } from '../storage/pinning.ts';
import { absentNodeRisks } from './checks/absent-nodes.ts';
import { duplicateWriterRisks, type ForeignContainer, writerOfService } from './checks/duplicate-writers.ts';

/** Environment variables such as PGDATA, which say where inside its volume a program keeps its data. */
const DATA_VARIABLE = /(^|_)(PG)?DATA(_?DIR|_?PATH|_?FOLDER)?$/;

/** What the checks need from outside the state: whether the user has confirmed, and what the nodes said when asked. */
export interface Consent {
  /** The user has confirmed the change, so risks become warnings. */
  isForced?: boolean | undefined;
  /** Risks that the caller has already found. */
  risks?: string[];
  /** Nodes that could not be asked for their inventory. */
  unheard?: Node[];
  /** By new service: the paths that its image declares as `VOLUME`, if the image could be read. */
  imageVolumes?: Map<string, string[]> | undefined;
  foreign?: ForeignContainer[];
}

/** A volume or folder in which a service has data. */
interface ExistingData {
  mounted: Mounted;
  /** For messages: ` on NODE`, or empty if no pin names a node, as for a network share. */
  where: string;
  pins: Pin[];
}

/** One service across a change. */
interface ServiceChange {
  /** Undefined for a new service. One that is deployed again after `rm` is new too, but has `existing` data. */
  before: Service | undefined;
  after: Service;
  existing: ExistingData[];
}

/** A service that has left the stack. A new service with the same image may be this one under another name. */
interface RemovedService {
  name: string;
  image: string;
  existing: ExistingData[];
}

function describeAll(data: ExistingData[]): string {
  return listInWords(data.map(({ mounted, where }) => describe(mounted) + where));
}

/** Records that the service goes on without this data. If the change is refused, this is undone with the rest. */
function markLeft(state: State, { pins }: ExistingData): void {
  for (const pin of pins) state.pins.tables.pin.put({ ...pin, isLeft: true });
}

/**
 * A pin counts as having data unless its node answers, and shows that it is empty or that no container ever ran on it.
 */
function mayHaveData(state: State, pin: Pin, unheard: Node[]): boolean {
  const node = state.nodes.get(pin.nodeId);
  if (!node || !isAnswering(state, node.id) || pin.isAnonymous) return true;
  if (unheard.some(({ id }) => id === node.id)) return pin.unprovenBy === undefined;
  const presence = presenceOn(state, node, pin);
  return presence === 'there' ? holdsData(state, node, pin) : pin.unprovenBy === undefined;
}

function pinnedData(state: State, mounted: Mounted, pins: Pin[], unheard: Node[]): ExistingData[] {
  const full = pins.filter((pin) => mayHaveData(state, pin, unheard));
  if (full.length === 0) return [];
  return [{ mounted, where: ` on ${listInWords(full.map(({ nodeName }) => nodeName))}`, pins: full }];
}

/** The data of a service that is no longer deployed, which only its pins record. */
function dataOfRemoved(state: State, name: string, unheard: Node[]): ExistingData[] {
  const plain = { writes: true, sticky: undefined, isLifted: false, isExternal: false, isNetworked: false };
  return [...state.pins.byService.of(name).values()].flatMap((pin) =>
    pin.target && !pin.isLeft ? pinnedData(state, { ...plain, ...pin, target: pin.target }, [pin], unheard) : [],
  );
}

function dataOfDeployed(state: State, { name, spec }: Service, unheard: Node[]): ExistingData[] {
  const pins = [...state.pins.byService.of(name).values()];
  const data = dataOf(state, spec);
  const hasRun = data.length > 0 && state.tasksOf(name).some(hadContainer);
  return data.flatMap((mounted) => {
    if (mounted.kind === 'volume' && mounted.isLifted && !mounted.isNetworked) return [];
    const own = pins.filter((pin) =>
      isPerSlot(spec, mounted) ? pin.target === mounted.target : dataKey(pin) === dataKey(mounted),
    );
    if (own.length > 0) return pinnedData(state, mounted, own, unheard);
    const isUnmounted = nodesWithUnmounted(state, mounted).length > 0;
    // A share has no pin, and the tasks that wrote to it may be forgotten, as after `rm`. So assume that one did.
    const mayHaveRun = hasRun || (mounted.kind === 'path' && isSharedOn(state, undefined, mounted));
    const hasData = mayHaveRun && (mounted.isNetworked || isUnmounted || hasFilesAnywhere(state, mounted));
    return hasData ? [{ mounted, where: '', pins: [] }] : [];
  });
}

/**
 * The services that an earlier `rm` or deploy took from the stack, with their anonymous volumes, which no other service
 * can mount.
 */
function removedEarlier(state: State, stack: string): RemovedService[] {
  const isOfOtherStack = (name: string): boolean =>
    someOf(state.files.tables.source.keys(), (other) => other.length > stack.length && name.startsWith(`${other}_`));
  return [...state.images.last.values()].flatMap(({ service: name, image }) => {
    if (!name.startsWith(`${stack}_`) || state.services.get(name) || isOfOtherStack(name)) return [];
    return { name, image, existing: dataOfRemoved(state, name, []).filter(({ pins }) => pins[0]?.isAnonymous) };
  });
}

/** Whether the changed service still mounts this data at the same target. `next` is what its spec now mounts there. */
function keepsData(
  state: State,
  { before, after }: ServiceChange,
  { mounted, pins }: ExistingData,
  next: Mounted | undefined,
): boolean {
  const sourceIn = (service: Service): string | undefined =>
    writerOfService(service).mounts.find(({ target }) => target === mounted.target)?.source;
  if (next?.isNetworked && before) return sourceIn(before) === sourceIn(after);
  const now = next ? [next, inSlot(next, after.spec, pins[0]?.slot ?? '1')] : anonymousPinsOf(state, after.spec);
  return now.some((each) => dataKey(each) === dataKey(mounted));
}

/** Describes what the service would find at the data's target in its place. Undefined if nothing is lost. */
function replacementOf(state: State, change: ServiceChange, data: ExistingData): string | undefined {
  const { spec } = change.after;
  const { mounted, pins } = data;
  const mount = spec.container.mounts?.find(({ target }) => target === mounted.target);
  const [next] = mount ? mountedOf(spec, mount) : [];
  const dataNode = state.nodes.get(pins[0]?.nodeId);
  const projectNode = state.nodes.get(projectNodeIdOf(state, spec));

  // The service would follow the project's folder to another node.
  if (next && projectNode && pins.length > 0 && projectNode !== dataNode && isSentAway(spec, next))
    return holdsData(state, projectNode, next) ? undefined : `the empty ${next.name} on ${projectNode.name}`;
  if (keepsData(state, change, data, next)) return undefined;
  // A read-only mount may be changed or dropped, but not pointed at something empty.
  if (!mounted.writes)
    return next && !next.isNetworked && !hasFilesAnywhere(state, next) ? `the empty ${next.name}` : undefined;
  // The old folder is gone and the new one has files, so the user has moved or renamed it.
  if (next && dataNode && presenceOn(state, dataNode, mounted) === 'missing' && holdsData(state, dataNode, next))
    return undefined;
  return next ? describe(next) : 'nothing that is kept';
}

/** Case: a mount that has the service's data is changed or dropped. */
function mountReplaced(state: State, change: ServiceChange): string[] {
  return change.existing.flatMap((data) => {
    const replacement = replacementOf(state, change, data);
    if (!replacement) return [];
    markLeft(state, data);
    return `${change.after.name} would get ${replacement} at ${data.mounted.target}, in place of ${describeAll([data])}, which has its data; that is kept, but not copied`;
  });
}

/** Case: a service is renamed, and would start empty because its volume is renamed too, or is anonymous. */
function serviceRenamed(state: State, { before, after }: ServiceChange, removed: RemovedService[]): string[] {
  if (before) return [];
  const keys = new Set(dataOf(state, after.spec, '1').map(dataKey));
  const isLeft = ({ mounted, pins }: ExistingData): boolean =>
    mounted.writes && ![mounted, ...pins].some((each) => keys.has(dataKey(each)));
  return removed.flatMap(({ name, image, existing }) => {
    const left = existing.filter(isLeft);
    if (imageName(image) !== imageName(after.spec.container.image) || left.length === 0) return [];
    for (const data of left) markLeft(state, data);
    const own = anonymousPinsOf(state, after.spec).map((pin) => `${describe(pin)} on ${pin.nodeName}`);
    const start = own.length > 0 ? `go back to its own data in ${listInWords(own)},` : 'start';
    return `${after.name} takes the place of ${name}, and would ${start} without ${describeAll(left)}; that is kept, but not copied`;
  });
}

/** Case: a variable such as PGDATA changes, so the program would look for its data in another folder. */
function dataVariableChanged({ before, after, existing }: ServiceChange): string[] {
  if (!before) return [];
  const [old = {}, now = {}] = [before.spec.container.environment, after.spec.container.environment];
  const keys = Object.keys({ ...old, ...now }).filter((key) => DATA_VARIABLE.test(key));
  return keys.flatMap((key) => {
    const data = existing.find(({ mounted: { target, writes } }) => {
      const folderOf = (value = target): string => `${value}/`.replace(/\/+$/, '/');
      const [from, to] = [folderOf(old[key]), folderOf(now[key])];
      return writes && from !== to && from.startsWith(`${target}/`) && to.startsWith('/');
    });
    if (!data) return [];
    return `${after.name} has its data in ${describeAll([data])}, and with another ${key} would look for it in another folder; that is kept, but not moved`;
  });
}

/** Replicas often share a folder on purpose, but never one under /var/lib that a program has already filled. */
function isDatabaseOnShare(state: State, { kind, name, target }: Mounted, nodes: Node[]): boolean {
  const isFilled = ({ id }: Node): boolean => !state.volumes.inventories.get(id)?.emptyPaths?.includes(name);
  return kind === 'path' && target.startsWith('/var/lib/') && nodes.some(isFilled);
}

/** Data that no service is known to have written, and that only one replica could safely use. */
function unpinnedSingleCopy(state: State, { before, after }: ServiceChange, mounted: Mounted): ExistingData[] {
  const nodes = nodesWith(state, mounted).filter((node) => holdsData(state, node, mounted));
  if (isSharedOn(state, undefined, mounted))
    return isDatabaseOnShare(state, mounted, nodes) ? [{ mounted, where: '', pins: [] }] : [];
  const isOneCopy = !mounted.isLifted && nodes.length === 1 && isLocalOn(state, nodes[0]?.id, mounted);
  const isUnclaimed = state.pins.byData.of(dataKey(mounted)).size === 0 && !composeHomeOf(state, mounted);
  const mayGoElsewhere = (): boolean =>
    [...state.nodes.values()].some((node) => node !== nodes[0] && isEligible(state, after.spec, node));
  const isAtRisk = isOneCopy && isUnclaimed && (before || (!isPerNode(after) && mayGoElsewhere()));
  return isAtRisk ? [{ mounted, where: ` on ${namesOf(nodes)}`, pins: [] }] : [];
}

/**
 * Case: a service whose data had one replica gets several. Replicas that the file has asked for from the start are no
 * risk.
 */
function replicasAdded(state: State, change: ServiceChange): string[] {
  const { before, after, existing } = change;
  const hasSeveral = (service: Service): boolean => isPerNode(service) || service.replicas > 1;
  const pinnedSlots = new Set(existing.flatMap(({ pins }) => pins).map(({ slot }) => slot));
  if (!hasSeveral(after) || (before && hasSeveral(before)) || pinnedSlots.size > 1) return [];
  const written = dataOf(state, after.spec).filter(
    (each) => each.writes && !isPerSlot(after.spec, each) && !after.spec.placement.multiWriter?.includes(each.target),
  );
  const isStillWritten = ({ mounted, pins }: ExistingData): boolean =>
    mounted.writes && pins.length < 2 && written.some((each) => dataKey(each) === dataKey(mounted));
  const data =
    existing.length > 0
      ? existing.filter(isStillWritten)
      : written.flatMap((mounted) => unpinnedSingleCopy(state, change, mounted));
  if (data.length === 0) return [];
  const others = isPerNode(after)
    ? 'as a global service, its other tasks'
    : `with ${after.replicas} replicas, the others`;
  return [
    `${after.name} has its data in ${describeAll(data)}; ${others} would answer under its name with empty data, or write to the same files`,
  ];
}

/** The services that a change may touch, as they were before it, by name. */
type Snapshot = Map<string, Omit<ServiceChange, 'after'>>;

function snapshotOf(state: State, names: string[], unheard: Node[]): Snapshot {
  return new Map(
    names.map((name) => {
      const before = state.services.get(name);
      return [
        name,
        { before, existing: before ? dataOfDeployed(state, before, unheard) : dataOfRemoved(state, name, unheard) },
      ];
    }),
  );
}

/** Runs every case on each service that differs from the snapshot. */
function risksSince(state: State, snapshot: Snapshot, consent: Consent): string[] {
  const { unheard = [], foreign = [] } = consent;
  const changes: ServiceChange[] = [];
  const removedNow: RemovedService[] = [];
  for (const [name, { before, existing }] of snapshot) {
    const after = state.services.get(name);
    const isSame = (['spec', 'mode', 'replicas', 'stoppedAtMs'] as const).every(
      (key) => after?.[key] === before?.[key],
    );
    if (after && !isSame) changes.push({ before, after, existing });
    if (before && !after) removedNow.push({ name, image: before.spec.container.image, existing });
  }
  const stack = changes.find(({ before }) => !before)?.after.stack;
  const removedEver = stack === undefined ? [] : [...removedNow, ...removedEarlier(state, stack)];
  const emptyStarts = changes.flatMap((change) => [
    ...mountReplaced(state, change),
    // A service that returns to data of its own is not taken for one that was removed earlier.
    ...serviceRenamed(state, change, change.existing.length > 0 ? removedNow : removedEver),
    ...dataVariableChanged(change),
    ...replicasAdded(state, change),
    ...absentNodeRisks(state, change, unheard, consent.imageVolumes?.get(change.after.name)),
  ]);
  const asBefore = (service: Service): Service | undefined =>
    snapshot.has(service.name) ? snapshot.get(service.name)?.before : service;
  return [
    ...emptyStarts,
    ...duplicateWriterRisks(
      state,
      changes.map(({ after }) => after),
      asBefore,
      foreign,
    ),
  ];
}

/**
 * Runs `change`, which may change the named services. If that puts data at risk and the user has not confirmed it, this
 * throws `Unconfirmed`, and the loop undoes the change. Otherwise it returns the risks, as warnings.
 */
export function withRisksConfirmed(tx: Transaction, names: string[], consent: Consent, change: () => void): string[] {
  const { risks: known = [], unheard = [], isForced } = consent;
  const snapshot = snapshotOf(tx.state, names, unheard);
  try {
    change();
  } catch (error) {
    // Known risks come before other refusals. A stack that is deployed twice by mistake also clashes with its own
    // ports, and advice about ports would hide the real mistake.
    throw error instanceof Refusal && known.length > 0 && !isForced ? new Unconfirmed(known) : error;
  }
  const risks = [...known, ...risksSince(tx.state, snapshot, consent)];
  if (tx.isRehearsal) return risks.map((risk) => `${risk}; this needs --force`);
  if (risks.length > 0 && !isForced) throw new Unconfirmed(risks);
  return risks;
}
