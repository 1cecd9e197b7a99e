import { Refusal } from '../../shared/errors.ts';
import type { UnpinRequest, VolumeChange } from '../../shared/volume-api.ts';
import { retire } from '../orchestrator/tasks.ts';
import { dataKey, type Pin, pinKey } from '../state/pins.ts';
import { baseOf, holdsRoom, isWanted } from '../state/queries.ts';
import type { Spec, Task } from '../state/records.ts';
import type { State } from '../state/state.ts';
import type { VolumeMove } from '../state/volumes.ts';
import type { Turn } from '../turn.ts';
import { type Mounted, mountsOf, nameOn } from './mounts.ts';
import { inWords } from './words.ts';

/** The named volumes that a slot's container gets: its own, and those of `volumes_from`. */
export function volumesOf(state: State, spec: Spec, slot: string): Mounted[] {
  const specs = new Set([spec]);
  for (const { container } of specs) {
    for (const { service } of container.shares?.volumesFrom ?? []) {
      const giver = state.services.get(service);
      if (giver) specs.add(giver.spec);
    }
  }
  return [...specs].flatMap((each) => mountsOf(each, slot)).filter(({ kind }) => kind === 'volume');
}

/** The tasks on a node that have not stopped yet, and may have the volume mounted. */
export function usersOf(state: State, volume: string, nodeId: string): Task[] {
  const node = state.nodes.get(nodeId);
  return [...state.tasksByNode.of(nodeId).values()].filter(
    (task) => holdsRoom(task) && volumesOf(state, task.spec, baseOf(task)).some((own) => nameOn(node, own) === volume),
  );
}

/** The slots that a volume holds on a node, or on any. Those of removed services and removed nodes are among them. */
export function pinsOf(state: State, volume: string, nodeId?: string): Pin[] {
  const pins = nodeId === undefined ? state.pins.tables.pin.values() : state.pins.byNode.of(nodeId).values();
  return [...pins].filter((pin) => pin.kind === 'volume' && nameOn(state.nodes.get(pin.nodeId), pin) === volume);
}

/** The volume is now on another node, and its slots follow it. */
export function repin({ state }: Turn, volume: string, fromNodeId: string, toNodeId: string): void {
  const nodeName = state.nodes.get(toNodeId)?.name ?? toNodeId;
  for (const pin of pinsOf(state, volume, fromNodeId)) {
    state.pins.tables.pin.put({ ...pin, nodeId: toNodeId, nodeName, unprovenBy: undefined });
  }
}

/** The volume has been given up, on one node or on all, and its slots may start empty. */
export function unpin({ state }: Turn, volume: string, nodeId?: string): void {
  for (const pin of pinsOf(state, volume, nodeId)) state.pins.tables.pin.delete(pinKey(pin));
}

/** Lets go of a volume or a path on one node, and deletes nothing. Its tasks there are placed anew, or they would pin it again. */
export function release(turn: Turn, { name, node }: UnpinRequest, actor: string): VolumeChange {
  const { state } = turn;
  const given = name.replace(/(?<=.)\/+$/, '');
  const all = [...state.pins.tables.pin.values()].filter(
    (pin) => pin.name === given || nameOn(state.nodes.get(pin.nodeId), pin) === given,
  );
  if (all.length === 0) throw new Refusal('not-found', `nothing is pinned to ${given}`);
  const where = inWords(all.map(({ nodeName }) => nodeName).sort());
  const pins = all.filter((pin) => node === undefined || node === pin.nodeName || node === pin.nodeId);
  const [first] = pins;
  if (!first) throw new Refusal('not-found', `nothing is pinned to ${given} on ${node}, only on ${where}`);
  if (pins.some(({ nodeName }) => nodeName !== first.nodeName))
    throw new Refusal('conflict', `slots are pinned to ${given} on ${where}; say which with --node`);
  if (state.volumes.tables.volumeMove.get(given)) throw new Refusal('conflict', `${given} is being moved`);
  const keys = new Set(pins.map(dataKey));
  for (const pin of pins) state.pins.tables.pin.delete(pinKey(pin));
  for (const nodeId of new Set(pins.map((pin) => pin.nodeId))) {
    for (const task of [...state.tasksByNode.of(nodeId).values()]) {
      const isUser = mountsOf(task.spec, baseOf(task)).some((mounted) => keys.has(dataKey(mounted)));
      if (isUser && isWanted(task) && holdsRoom(task)) retire(turn, task, `${given} was unpinned`);
    }
  }
  turn.emit({
    type: 'data.unpinned',
    message: `${given} on ${first.nodeName} was unpinned`,
    node: first.nodeName,
    actor,
  });
  return { name: given, nodes: [first.nodeName], warnings: [] };
}

export function stopUsers(turn: Turn, { volume, fromNodeId, toNodeId }: VolumeMove): void {
  const users = [fromNodeId, toNodeId].flatMap((nodeId) => usersOf(turn.state, volume, nodeId));
  for (const task of new Set(users)) if (isWanted(task)) retire(turn, task, `the volume ${volume} is being moved`);
}
