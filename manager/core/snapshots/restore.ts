// Plans `berth snapshot restore`: which sets, under which names and on which node. A part is matched to today's data by its
// service, slot and mount target, since a volume may have another name by now, as an anonymous one has in a new cluster.

import { posix } from 'node:path';
import type { SnapshotRestoreRequest } from '../../../shared/api/snapshots.ts';
import { isAnonymous, isVolumeName, shortVolumeName } from '../../../shared/model/storage.ts';
import { SINCE } from '../../../shared/protocol/gates.ts';
import type { Source } from '../../../shared/protocol/staging.ts';
import { Refusal } from '../../../shared/util/errors.ts';
import { misfitOn, targetsFor } from '../plan/volume-move.ts';
import { findNode, findScope, servicesIn } from '../state/find.ts';
import { type Data, pinKey } from '../state/pins.ts';
import { baseOf, holdsRoom, isAnswering, isPerNode, mayStage } from '../state/queries.ts';
import type { Node, Service } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { groupBy } from '../state/table.ts';
import type { StagedMove } from '../state/volumes.ts';
import { type DataSet, dataSetOf, projectPathsOf, servicesOf } from '../storage/data-sets.ts';
import { listInWords, unpinCommand, whatHappensTo } from '../storage/messages.ts';
import { dataNamed, dataNameOf, dataOf, isNetworkedOn, isUnnamed } from '../storage/mounts.ts';
import { originOn } from '../storage/pinning.ts';
import { isPartOf, pinsOf } from '../storage/repinning.ts';
import { usesOf } from './coverage.ts';
import { mountsIn, type PartMount, type SavedPart, type SnapshotSet, setsAt, setsBySlot } from './sets.ts';
import { isCurrentSlot, newestOf } from './views.ts';

/** What is restored from one node's slots onto one node, by one move. */
export interface PlannedRestore {
  /** Each part, with the source that it becomes. */
  parts: { saved: SavedPart; source: Source }[];
  to: Node;
  fromNodeId: string;
  volumes: string[];
  services: string[];
  pins: NonNullable<StagedMove['pins']>;
  isSourceLost: boolean;
  /** The slots' mounts that get the data. */
  mounts: { service: string; slot: string; target: string }[];
}

export interface RestorePlan {
  sets: SnapshotSet[];
  restores: PlannedRestore[];
  risks: string[];
  warnings: string[];
}

/** A slot's mount that a part goes to. */
interface Match {
  saved: SavedPart;
  service: Service;
  slot: string;
  data: Data & { target: string };
}

function refuse(message: string): never {
  throw new Refusal('conflict', message);
}

function matchOf(state: State, saved: SavedPart, mount: PartMount): Match[] {
  const service = state.services.get(mount.service);
  if (!service || mount.target === undefined || !isCurrentSlot(state, service, mount)) return [];
  const slot = (isPerNode(service) && state.nodesByName.get(mount.slot)?.id) || mount.slot;
  const { name, isFile } = saved.source;
  const mounted = dataOf(state, service.spec, slot).filter((each) => !isUnnamed(each));
  const data =
    mounted.find((each) => dataNameOf(undefined, each) === name) ??
    mounted.find(({ target }) => target === mount.target);
  // A slot gets no pin for an anonymous volume until it has written to one.
  if (!data)
    return isAnonymous(name) ? [{ saved, service, slot, data: { kind: 'volume', name, target: mount.target } }] : [];
  const fits = !isFile || (data.kind === 'path' && posix.basename(data.name) === posix.basename(name));
  const pin = state.pins.get(service.name, slot, data);
  return fits && !isNetworkedOn(state, pin?.nodeId, data) ? [{ saved, service, slot, data }] : [];
}

/** The node that a slot's data is on, even a removed one, or else the node that the slot runs on. */
function homeOf(state: State, { service, slot, data }: Match): string | undefined {
  if (isPerNode(service)) return slot;
  const pin = state.pins.get(service.name, slot, data);
  const other = usesOf(state, service).find((use) => use.slot === slot);
  const task = state.tasksOf(service.name).findLast((each) => baseOf(each) === slot && holdsRoom(each));
  return pin?.nodeId ?? other?.nodeId ?? task?.nodeId;
}

function sourceOf({ saved: { source }, service, data }: Match, to: Node): Source {
  const name = dataNameOf(to, data);
  const mount = service.spec.container.mounts?.find(({ target }) => target === data.target);
  const declared = mount?.type === 'volume' ? mount.driverOptions : undefined;
  const { labels, options } = name === source.name ? source : { labels: undefined, options: undefined };
  return { ...source, name, labels, options: declared ?? options };
}

/** The newest set of each slot of these services, and the newest first. */
function chooseSets(state: State, all: SnapshotSet[], services: Service[], request: SnapshotRestoreRequest) {
  const isWanted = (mount: PartMount): boolean =>
    services.some(
      (service) =>
        service.name === mount.service &&
        isCurrentSlot(state, service, mount) &&
        !(isPerNode(service) && request.node !== undefined && findNode(state, request.node).name !== mount.slot),
    );
  const bySlot = setsBySlot(setsAt(all, request), isWanted);
  const sets = new Set([...bySlot.values()].flatMap((each) => newestOf(state, each) ?? []));
  if (sets.size > 0) return [...sets].sort((a, b) => b.atMs - a.atMs);
  const name = request.of.replace(/^(stack|service)\//, '');
  const which = request.id ? ` ${request.id}` : '';
  const when = request.atMs === undefined ? '' : ` from ${new Date(request.atMs).toISOString()} or before`;
  throw new Refusal('not-found', `there is no snapshot${which} of ${name}${when}; "berth snapshot ls" lists them`);
}

/** Where the data is, if that node answers. Otherwise a node that suits, and first one that has the lost node's name. */
function chooseNode(state: State, nowMs: number, set: DataSet, wanted: Node | undefined, oldName?: string): Node {
  const objectionTo = (node: Node): string | undefined => {
    if (!isAnswering(state, node.id)) return `${node.name} is not answering`;
    if (!mayStage(node)) return `${node.name} needs agent ${SINCE.staging}`;
    return node.id === set.nodeId ? undefined : misfitOn(state, nowMs, set, node, true);
  };
  const only = wanted ?? (isAnswering(state, set.nodeId) ? state.nodes.get(set.nodeId) : undefined);
  const objections: string[] = [];
  for (const node of only ? [only] : targetsFor(state, set, state.nodesByName.get(oldName ?? '')?.id)) {
    const objection = objectionTo(node);
    if (!objection) return node;
    objections.push(objection);
  }
  refuse(
    only ? objections.join() : `no node can take the data: ${objections.slice(0, 3).join('; ') || 'none is active'}`,
  );
}

/** Plans the matches whose slots are on one node, or on none yet. */
function planOne(
  state: State,
  nowMs: number,
  matches: Match[],
  { homeId, wanted, named, plan }: { homeId: string; wanted: Node | undefined; named: Service[]; plan: RestorePlan },
): PlannedRestore {
  const home = state.nodes.get(homeId);
  const seeds = [...new Set(matches.map(({ data }) => dataNameOf(home, data)))];
  const isRestored = (name: string): boolean => seeds.some((seed) => isPartOf(seed, name));
  const own = matches.map(({ service, slot }) => ({ service: service.name, slot }));
  const users = dataSetOf(state, homeId, seeds, { skips: (name) => !isRestored(name) });
  const needed = dataSetOf(state, homeId, seeds);
  // The parts that a slot only reads come from the same set as one that it writes.
  const isRead = ({ source, mounts }: SavedPart): boolean =>
    source.isReadOnly === true &&
    matches.some(
      ({ service, slot }) =>
        mounts.some((mount) => mount.service === service.name) &&
        projectPathsOf(state, service.spec, slot).includes(source.name),
    );
  const read = plan.sets.flatMap(({ parts }) => parts.filter(isRead));
  const set = { ...needed, slots: [...needed.slots, ...own], readOnly: read.map(({ source }) => source.name) };
  const oldName = [...state.pins.byNode.of(homeId).values()][0]?.nodeName;
  const to = chooseNode(state, nowMs, set, wanted, oldName);

  const isSourceLost = homeId !== '' && !isAnswering(state, homeId);
  const isLeft = (name: string): boolean => !isRestored(name) && pinsOf(state, name, homeId).length > 0;
  for (const name of to.id === homeId ? [] : needed.names.filter(isLeft)) {
    const lack = `${shortVolumeName(name)} on ${oldName} is not in the snapshot`;
    if (!isSourceLost)
      refuse(`${lack}, and has to stay with the rest; restore there, and then use "berth volume move"`);
    plan.warnings.push(`${lack}, and its services wait for it until ${unpinCommand(dataNamed(name), oldName ?? '')}`);
  }
  const services = servicesOf(state, { slots: [...users.slots, ...own] });
  const others = services.filter((name) => !named.some((service) => service.name === name));
  if (others.length > 0) plan.risks.push(`the data of ${listInWords(others)} would go back too, since it is shared`);
  if (home && isSourceLost)
    plan.risks.push(
      `${home.name} is not answering, and ${listInWords(services)} may still be running there; switch it off first, or remove it with "berth node rm ${home.name}"`,
    );

  const written = matches.map((match) => ({ saved: match.saved, source: sourceOf(match, to) }));
  const all = [...written, ...read.map((saved) => ({ saved, source: saved.source }))];
  const parts = all.filter(
    ({ source: { name } }, index) =>
      !all.some(({ source }, at) => (source.name === name ? at < index : isPartOf(source.name, name))),
  );
  const pins = matches.flatMap(({ service, slot, data: { kind, name, target } }) => {
    const anonymous = isVolumeName(name) &&
      isAnonymous(name) && { isAnonymous: true as const, lineage: service.lineage };
    const pin = { service: service.name, slot, kind, name, target, ...anonymous };
    const isNeeded = !isPerNode(service) && !state.pins.tables.pin.get(pinKey(pin));
    return isNeeded ? { ...pin, origin: originOn(state, to.id, pin) } : [];
  });
  const move = users.names.flatMap((name) => state.volumes.tables.volumeMove.get(name) ?? [])[0];
  if (move) refuse(`${whatHappensTo(move)}; try again when that has ended`);
  const mounts = matches.map(({ service, slot, data: { target } }) => ({ service: service.name, slot, target }));
  return { parts, to, fromNodeId: homeId || to.id, volumes: users.names, services, pins, isSourceLost, mounts };
}

/** It leaves the state as it was, so it can run as a read. */
export function planRestore(
  state: State,
  nowMs: number,
  all: SnapshotSet[],
  request: SnapshotRestoreRequest,
): RestorePlan {
  const { of } = request;
  const isSaved = all.some((set) => mountsIn(set).some(({ stack, service }) => of === stack || of === service));
  if (isSaved && !state.services.get(of) && state.servicesByStack.of(of).size === 0)
    throw new Refusal('not-found', `${of} has snapshots, but is not deployed; deploy it, and then restore`);
  const named = servicesIn(state, findScope(state, of));
  const wanted = request.node === undefined ? undefined : findNode(state, request.node);
  const sets = chooseSets(state, all, named, request);
  const plan: RestorePlan = { sets, restores: [], risks: [], warnings: [] };

  const matches = sets.flatMap(({ parts }) =>
    parts.flatMap((saved) => {
      const found = saved.mounts.flatMap((mount) => matchOf(state, saved, mount));
      if (found.length === 0 && !saved.source.isReadOnly)
        plan.warnings.push(
          `${shortVolumeName(saved.source.name)} is not restored, since no service has that mount now`,
        );
      return found;
    }),
  );
  if (matches.length === 0) refuse(plan.warnings.join('; '));
  for (const { id, cluster } of sets)
    if (cluster !== state.cluster.id) plan.warnings.push(`the snapshot ${id} is from another cluster, ${cluster}`);
  for (const service of named)
    if (usesOf(state, service).length > 0 && !matches.some((match) => match.service === service))
      plan.warnings.push(`${service.name} has no such snapshot, and its data stays as it is`);

  // A slot that is nowhere yet goes with the others that share its part.
  const homeIdOf = (match: Match): string =>
    [match, ...matches.filter(({ saved }) => saved === match.saved)].map((each) => homeOf(state, each)).find(Boolean) ??
    '';
  const taken = new Set<string>();
  for (const [homeId, some] of groupBy(matches, homeIdOf)) {
    const restore = planOne(state, nowMs, some, { homeId, wanted, named, plan });
    for (const { name } of restore.parts.map(({ source }) => source).filter(({ isReadOnly }) => !isReadOnly)) {
      if (taken.has(`${restore.to.id} ${name}`))
        refuse(
          `several replicas have a ${shortVolumeName(name)} of their own, and ${restore.to.name} can hold only one`,
        );
      taken.add(`${restore.to.id} ${name}`);
    }
    checkNotOthers(state, restore);
    plan.restores.push(restore);
  }
  return { ...plan, warnings: [...new Set(plan.warnings)] };
}

/** On another node, the same name may be the live data of other slots. */
function checkNotOthers(state: State, { fromNodeId, to, volumes }: PlannedRestore): void {
  for (const name of fromNodeId === to.id ? [] : volumes) {
    const overlaps = (other: string): boolean => isPartOf(name, other) || isPartOf(other, name);
    const pins = [...state.pins.byNode.of(to.id).values()];
    const pin = pins.find((each) => state.services.get(each.service) && overlaps(dataNameOf(to, each)));
    if (pin)
      refuse(`${pin.service}.${pin.slot} has its own ${shortVolumeName(pin.name)} on ${to.name}; give another --node`);
  }
}

/** Reading a snapshot takes long, and the slots may have got other data, or another node, since the restore was planned. */
export function checkStillThere(state: State, { mounts, fromNodeId, volumes }: PlannedRestore): void {
  for (const { service, slot, target } of mounts) {
    const spec = state.services.get(service)?.spec;
    const data = spec && dataOf(state, spec, slot).find((each) => each.target === target && !isUnnamed(each));
    const nodeId = (data && state.pins.get(service, slot, data)?.nodeId) ?? fromNodeId;
    if (nodeId !== fromNodeId || (data && !volumes.includes(dataNameOf(state.nodes.get(nodeId), data))))
      refuse(`the data of ${service} was moved or replaced while the snapshot was being read; restore again`);
  }
}
