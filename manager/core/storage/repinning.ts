import type { UnpinRequest, VolumeChange } from '../../../shared/api/volumes.ts';
import { isAnonymous, shortVolumeName } from '../../../shared/model/storage.ts';
import { HELD_FOR_DATA } from '../../../shared/model/task.ts';
import { Refusal } from '../../../shared/util/errors.ts';
import { type Data, dataKey, type Pin, pinKey } from '../state/pins.ts';
import { baseOf, holdsRoom, isAnswering, isWanted } from '../state/queries.ts';
import type { Node, Spec, Task } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { retire } from '../state/tasks.ts';
import type { Transaction } from '../state/transaction.ts';
import type { VolumeMove } from '../state/volumes.ts';
import { inWords } from './messages.ts';
import { dataOf, isUnnamed, type Mounted, nameOn, nodesWith, nodesWithUnmounted } from './mounts.ts';
import { originOn } from './pinning.ts';

/** The named volumes that a slot's container gets: its own, and those of `volumes_from`. */
export function volumesOf(state: State, spec: Spec, slot: string): Mounted[] {
  const specs = new Set([spec]);
  for (const { container } of specs) {
    for (const { service } of container.shares?.volumesFrom ?? []) {
      const giver = state.services.get(service);
      if (giver) specs.add(giver.spec);
    }
  }
  return [...specs].flatMap((each) => dataOf(state, each, slot)).filter(({ kind }) => kind === 'volume');
}

/** The tasks on a node that have not stopped yet, and may have the volume mounted. */
export function usersOf(state: State, volume: string, nodeId: string): Task[] {
  const node = state.nodes.get(nodeId);
  return [...state.tasksByNode.of(nodeId).values()].filter(
    (task) =>
      holdsRoom(task) &&
      (task.status.volumes?.some(({ name }) => name === volume) ||
        volumesOf(state, task.spec, baseOf(task)).some((own) => nameOn(node, own) === volume)),
  );
}

/** The slots that a volume holds on a node, or on any. Those of removed services and removed nodes are among them. */
export function pinsOf(state: State, volume: string, nodeId?: string): Pin[] {
  const pins = nodeId === undefined ? state.pins.tables.pin.values() : state.pins.byNode.of(nodeId).values();
  return [...pins].filter(
    (pin) => pin.kind === 'volume' && !isUnnamed(pin) && nameOn(state.nodes.get(pin.nodeId), pin) === volume,
  );
}

/** The volume is now on another node, and its slots follow it. */
export function repin({ state }: Transaction, volume: string, fromNodeId: string, toNodeId: string): void {
  const nodeName = state.nodes.get(toNodeId)?.name ?? toNodeId;
  for (const pin of pinsOf(state, volume, fromNodeId)) {
    state.pins.tables.pin.put({ ...pin, nodeId: toNodeId, nodeName, unprovenBy: undefined });
  }
}

/** An anonymous volume's whole name, from the twelve digits or more that the user gave. Any other name stays as it is. */
export function fullVolumeName(state: State, given: string): string {
  if (!/^[0-9a-f]{12,63}$/.test(given)) return given;
  const { stock, setAside } = state.volumes.tables;
  const known = [
    ...[...stock.values()].flatMap(({ volumes }) => volumes),
    ...[...setAside.values()].map(({ volume }) => volume),
    ...[...state.pins.tables.pin.values()].map(({ name }) => name),
    ...[...state.tasks.values()].flatMap(({ status }) => status.volumes ?? []).map(({ name }) => name),
  ];
  const matches = new Set(known.filter((name) => name === given || (isAnonymous(name) && name.startsWith(given))));
  return (matches.size === 1 && [...matches][0]) || given;
}

/** Notes the user's word that tasks need not find this data on this node again. `services` may also start away from it. */
function giveUp({ state, random }: Transaction, nodeId: string, { kind, name }: Data, services: string[] = []): void {
  if (!state.nodes.get(nodeId)) return;
  const earlier = state.pins.unpinnedAt(nodeId, { kind, name })?.services ?? [];
  const record = { nodeId, kind, name, origin: random.id(), lastTaskSerial: state.lastTaskSerial };
  state.pins.tables.unpinned.put({ ...record, services: [...new Set([...earlier, ...services])] });
}

/** The volume has been given up, on one node or on all, and its slots may start empty. */
export function unpin(tx: Transaction, volume: string, nodeId?: string): void {
  const { state } = tx;
  const pins = pinsOf(state, volume, nodeId);
  for (const pin of pins) {
    // The same machine may have joined under another name, and nothing but its pin leads to an anonymous volume.
    const [other] = pin.isAnonymous ? nodesWith(state, pin).filter(({ id }) => id !== pin.nodeId) : [];
    if (other) state.pins.tables.pin.put({ ...pin, nodeId: other.id, nodeName: other.name });
    else state.pins.tables.pin.delete(pinKey(pin));
    giveUp(tx, pin.nodeId, pin);
  }
  if (nodeId !== undefined && pins.length === 0 && !isAnonymous(volume))
    giveUp(tx, nodeId, { kind: 'volume', name: volume });
}

/** Where a volume or a path holds some task back: by a pin, by its agent's guard, or by having the files that it waits for. */
interface Hold {
  nodeId: string;
  nodeName: string;
  data: Data;
  pin?: Pin;
  /** One that has no node. */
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

/** Lets go of a volume or a path on one node, and deletes nothing. Its tasks there are placed anew, or they would pin it again. */
export function release(tx: Transaction, { name, node }: UnpinRequest, actor: string): VolumeChange {
  const { state } = tx;
  const given = fullVolumeName(state, name.replace(/(?<=.)\/+$/, ''));
  const shown = shortVolumeName(given);
  const all = holdsOf(state, given);
  if (all.length === 0) throw new Refusal('not-found', `nothing is pinned to ${shown}`);
  const where = inWords(all.map(({ nodeName }) => nodeName).sort());
  const holds = all.filter((hold) => node === undefined || node === hold.nodeName || node === hold.nodeId);
  const [first] = holds;
  if (!first) throw new Refusal('not-found', `nothing is pinned to ${shown} on ${node}, only on ${where}`);
  if (holds.some(({ nodeName }) => nodeName !== first.nodeName))
    throw new Refusal('conflict', `slots are pinned to ${shown} on ${where}; say which with --node`);
  if (state.volumes.tables.volumeMove.get(given)) throw new Refusal('conflict', `${shown} is being moved`);
  const waiting = holds.flatMap((hold) => hold.waiting?.spec.service ?? []);
  for (const { nodeId, data } of new Map(
    holds.map((hold) => [`${hold.nodeId} ${dataKey(hold.data)}`, hold]),
  ).values()) {
    const users = [...state.tasksByNode.of(nodeId).values()].filter(
      (task) =>
        isWanted(task) &&
        holdsRoom(task) &&
        dataOf(state, task.spec, baseOf(task)).some((own) => dataKey(own) === dataKey(data)),
    );
    if (waiting.length > 0 && users.length > 0 && users.every(({ status }) => status.up)) {
      // It is the waiting services that are let go. Those that run on the data are not touched.
      const earlier = state.pins.unpinnedAt(nodeId, data) ?? { lastTaskSerial: 0, services: [] };
      const services = [...new Set([...earlier.services, ...waiting])];
      state.pins.tables.unpinned.put({
        ...earlier,
        nodeId,
        kind: data.kind,
        name: data.name,
        origin: originOn(state, nodeId, data),
        services,
      });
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

export function stopUsers(tx: Transaction, { volume, fromNodeId, toNodeId }: VolumeMove): void {
  const users = [fromNodeId, toNodeId].flatMap((nodeId) => usersOf(tx.state, volume, nodeId));
  for (const task of new Set(users)) if (isWanted(task)) retire(tx, task, `the volume ${volume} is being moved`);
}
