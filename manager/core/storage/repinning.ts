import type { UnpinRequest, VolumeChange } from '../../../shared/api/volumes.ts';
import { HELD_FOR_DATA, isAnonymous, shortVolumeName } from '../../../shared/model/storage.ts';
import { Refusal } from '../../../shared/util/errors.ts';
import { type Data, dataKey, type Pin, pinKey } from '../state/pins.ts';
import { baseOf, holdsRoom, isAnswering, isWanted } from '../state/queries.ts';
import type { Node, Spec, Task } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { retire } from '../state/tasks.ts';
import type { Transaction } from '../state/transaction.ts';
import type { VolumeMove } from '../state/volumes.ts';
import { listInWords, whatHappensTo } from './messages.ts';
import {
  dataNameOf,
  dataOf,
  isUnnamed,
  type Mounted,
  nameOn,
  nodesWith,
  nodesWithUnmounted,
  pinnedDataName,
} from './mounts.ts';
import { originOn } from './pinning.ts';

// Moves and removes pins on the user's command: `berth volume move`, `rm` and `unpin`.

/** The data that a slot's container gets: its own, and that of `volumes_from`. */
export function mountedBy(state: State, spec: Spec, slot: string): Mounted[] {
  const specs = new Set([spec]);
  for (const { container } of specs) {
    for (const { service } of container.shares?.volumesFrom ?? []) {
      const provider = state.services.get(service);
      if (provider) specs.add(provider.spec);
    }
  }
  return [...specs].flatMap((each) => dataOf(state, each, slot));
}

export function volumesOf(state: State, spec: Spec, slot: string): Mounted[] {
  return mountedBy(state, spec, slot).filter(({ kind }) => kind === 'volume');
}

/** Whether data is the data of that name, or a path inside it. */
export function isPartOf(name: string, other: string): boolean {
  return other === name || (name.startsWith('/') && other.startsWith(`${name}/`));
}

/** The tasks on a node that have not stopped yet, and may have the data of that name mounted, or a part of it. */
export function usersOf(state: State, name: string, nodeId: string): Task[] {
  const node = state.nodes.get(nodeId);
  return [...state.tasksByNode.of(nodeId).values()].filter(
    (task) =>
      holdsRoom(task) &&
      (task.status.volumes?.some((volume) => volume.name === name) ||
        mountedBy(state, task.spec, baseOf(task)).some((own) => isPartOf(name, dataNameOf(node, own)))),
  );
}

/** The pins on the data of that name, on one node or on all. They include the pins of removed services and removed nodes. */
export function pinsOf(state: State, name: string, nodeId?: string): Pin[] {
  const pins = nodeId === undefined ? state.pins.tables.pin.values() : state.pins.byNode.of(nodeId).values();
  return [...pins].filter((pin) => !isUnnamed(pin) && pinnedDataName(state, pin) === name);
}

/** Moves the data's pins to the node that the data has moved to. */
export function repin(
  { state }: Transaction,
  name: string,
  fromNodeId: string,
  toNodeId: string,
  isCarried?: true,
): void {
  const nodeName = state.nodes.get(toNodeId)?.name ?? toNodeId;
  for (const pin of pinsOf(state, name, fromNodeId)) {
    state.pins.tables.pin.put({
      ...pin,
      nodeId: toNodeId,
      nodeName,
      unprovenBy: undefined,
      isCarried: isCarried ?? pin.isCarried,
    });
  }
}

/**
 * Expands twelve or more hex digits to an anonymous volume's full name, if they match only one. Other names pass
 * through.
 */
export function fullVolumeName(state: State, given: string): string {
  if (!/^[0-9a-f]{12,63}$/.test(given)) return given;
  const { tables } = state.volumes;
  const known = [
    ...[...state.volumes.inventories.values()].flatMap(({ volumes }) => volumes),
    ...[...tables.setAside.values()].map(({ volume }) => volume),
    ...[...state.pins.tables.pin.values()].map(({ name }) => name),
    ...[...state.tasks.values()].flatMap(({ status }) => status.volumes ?? []).map(({ name }) => name),
  ];
  const matches = new Set(known.filter((name) => name === given || (isAnonymous(name) && name.startsWith(given))));
  return (matches.size === 1 && [...matches][0]) || given;
}

/**
 * Records that the user has given the data up on this node, so tasks need not find it there again. The `services` may
 * also start on nodes that lack it.
 */
function giveUp({ state, random }: Transaction, nodeId: string, { kind, name }: Data, services: string[] = []): void {
  if (!state.nodes.get(nodeId)) return;
  const earlier = state.pins.unpinnedAt(nodeId, { kind, name })?.services ?? [];
  const record = { nodeId, kind, name, origin: random.id(), lastTaskSerial: state.lastTaskSerial };
  state.pins.tables.unpinned.put({ ...record, services: [...new Set([...earlier, ...services])] });
}

/** Removes the pins of a volume that the user has removed, on one node or on all. Its slots may then start empty. */
export function unpin(tx: Transaction, volume: string, nodeId?: string): void {
  const { state } = tx;
  const pins = pinsOf(state, volume, nodeId);
  for (const pin of pins) {
    // The same machine may have joined under another name. Keep the pin then: nothing else leads to an anonymous
    // volume.
    const [other] = pin.isAnonymous ? nodesWith(state, pin).filter(({ id }) => id !== pin.nodeId) : [];
    if (other) state.pins.tables.pin.put({ ...pin, nodeId: other.id, nodeName: other.name });
    else state.pins.tables.pin.delete(pinKey(pin));
    giveUp(tx, pin.nodeId, pin);
  }
  if (nodeId !== undefined && pins.length === 0 && !isAnonymous(volume))
    giveUp(tx, nodeId, { kind: 'volume', name: volume });
}

/**
 * One way in which data on a node holds a task back: a pin, the agent's guard against missing data, or files that a
 * pending task waits for.
 */
interface Hold {
  nodeId: string;
  nodeName: string;
  data: Data;
  pin?: Pin;
  /** The pending task, if that is what is held. */
  waiting?: Task;
}

function holdsOf(state: State, given: string): Hold[] {
  const isMeant = (data: Data, node: Node | undefined): boolean => data.name === given || nameOn(node, data) === given;
  const pins = [...state.pins.tables.pin.values()].filter((pin) => isMeant(pin, state.nodes.get(pin.nodeId)));
  const others = [...state.tasks.values()].filter(isWanted).flatMap((task) => {
    const own = state.nodes.get(task.nodeId);
    if (own && !task.status.reason?.startsWith(HELD_FOR_DATA)) return [];
    const data = dataOf(state, task.spec, baseOf(task)).find((mounted) => isMeant(mounted, own));
    if (!data) return [];
    const isWaiting = data.kind === 'path' && !state.pins.get(task.spec.service, baseOf(task), data);
    const nodes = own ? [own] : isWaiting ? [...nodesWith(state, data), ...nodesWithUnmounted(state, data)] : [];
    return nodes.map(({ id, name }): Hold => ({ nodeId: id, nodeName: name, data, waiting: own ? undefined : task }));
  });
  return [...pins.map((pin) => ({ nodeId: pin.nodeId, nodeName: pin.nodeName, data: pin, pin })), ...others];
}

/** Lets the `waiting` services start away from the data, and leaves the pins and the running tasks alone. */
function releaseWaiting(state: State, { nodeId, data }: Hold, waiting: string[]): void {
  const earlier = state.pins.unpinnedAt(nodeId, data) ?? { lastTaskSerial: 0, services: [] };
  const services = [...new Set([...earlier.services, ...waiting])];
  const origin = originOn(state, nodeId, data);
  state.pins.tables.unpinned.put({ ...earlier, nodeId, kind: data.kind, name: data.name, origin, services });
}

/**
 * `berth volume unpin`: lets go of a volume or path on one node, and deletes nothing. The tasks that mount it there are
 * replaced, or they would pin it again. But if they are all up and other services wait for the data, only those are freed.
 */
export function unpinOnRequest(tx: Transaction, { name, node }: UnpinRequest, actor: string): VolumeChange {
  const { state } = tx;
  const given = fullVolumeName(state, name.replace(/(?<=.)\/+$/, ''));
  const shown = shortVolumeName(given);
  const all = holdsOf(state, given);
  if (all.length === 0) throw new Refusal('not-found', `nothing is pinned to ${shown}`);
  const where = listInWords(all.map(({ nodeName }) => nodeName).sort());
  const holds = all.filter((hold) => node === undefined || node === hold.nodeName || node === hold.nodeId);
  const [first] = holds;
  if (!first) throw new Refusal('not-found', `nothing is pinned to ${shown} on ${node}, only on ${where}`);
  if (holds.some(({ nodeName }) => nodeName !== first.nodeName))
    throw new Refusal('conflict', `slots are pinned to ${shown} on ${where}; say which with --node`);
  const move = state.volumes.tables.volumeMove.get(given);
  if (move) throw new Refusal('conflict', whatHappensTo(move));

  const waiting = holds.flatMap((hold) => hold.waiting?.spec.service ?? []);
  const distinct = new Map(holds.map((hold) => [`${hold.nodeId} ${dataKey(hold.data)}`, hold]));
  for (const hold of distinct.values()) {
    const { nodeId, data } = hold;
    const users = [...state.tasksByNode.of(nodeId).values()].filter(
      (task) =>
        isWanted(task) &&
        holdsRoom(task) &&
        dataOf(state, task.spec, baseOf(task)).some((own) => dataKey(own) === dataKey(data)),
    );
    if (waiting.length > 0 && users.length > 0 && users.every(({ status }) => status.up)) {
      releaseWaiting(state, hold, waiting);
      continue;
    }
    const pins = holds.flatMap(({ pin }) => (pin?.nodeId === nodeId && dataKey(pin) === dataKey(data) ? pin : []));
    for (const pin of pins) state.pins.tables.pin.delete(pinKey(pin));
    giveUp(tx, nodeId, data, [...waiting, ...(isAnswering(state, nodeId) ? [] : pins.map(({ service }) => service))]);
    for (const task of users) retire(tx, task, `${shown} was unpinned`);
  }
  tx.emit({
    type: 'data.unpinned',
    message: `${shown} on ${first.nodeName} was unpinned`,
    node: first.nodeName,
    actor,
  });
  return { name: given, nodes: [first.nodeName], warnings: [] };
}

/** Stops the tasks that use the data on either node of its move. */
export function stopUsers(tx: Transaction, move: VolumeMove): void {
  const users = [move.fromNodeId, move.toNodeId].flatMap((nodeId) => usersOf(tx.state, move.volume, nodeId));
  for (const task of new Set(users)) if (isWanted(task)) retire(tx, task, whatHappensTo(move));
}
