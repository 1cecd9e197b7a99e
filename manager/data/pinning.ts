import type { ContainerSpec } from '../../shared/model/spec.ts';
import type { Assignment } from '../../shared/model/task.ts';
import { type Data, dataKey, type Pin, pinKey } from '../state/pins.ts';
import { baseOf, hasEnded, holdsRoom, isTiedToOneNode, isWanted } from '../state/queries.ts';
import type { Node, Spec, Task } from '../state/records.ts';
import type { State } from '../state/state.ts';
import type { Stock } from '../state/volumes.ts';
import type { Turn } from '../turn.ts';
import { inSlot, mountedOf, mountsOf, nameOn, pinsOn, presenceOn } from './mounts.ts';

// When pins come and go.

export function hadContainer({ status, upAtMs }: Task): boolean {
  return status.containerId !== undefined || upAtMs !== undefined || ['complete', 'failed'].includes(status.state);
}

/** A deploy from another machine's project folder, with a constraint that names that node, says that the paths are there. */
export function isSentAway({ placement }: Spec, { kind }: Data): boolean {
  return kind === 'path' && placement.projectNodeId !== undefined && isTiedToOneNode(placement);
}

/** The pins that hold a slot, if it runs that spec. */
export function pinsHolding(state: State, spec: Spec, slot: string): Pin[] {
  return mountsOf(spec, slot).flatMap((mounted) => {
    const pin = state.pins.get(spec.service, slot, mounted);
    return pin && !isSentAway(spec, mounted) && pinsOn(state, pin.nodeId, { ...mounted, writes: true }) ? [pin] : [];
  });
}

/** What a task's agent must not make anew. Another slot's pin counts, or a reader would leave an empty one for the writer. */
export function pinnedMounts(state: State, task: Task, handed: ContainerSpec): Assignment['pinned'] {
  const { spec, nodeId = '' } = task;
  const pinned = spec.container.mounts?.flatMap((mount, index) =>
    mountedOf(spec, mount).flatMap((mounted) => {
      const pin = mounted.isLifted ? undefined : state.pins.anyAt(nodeId, inSlot(mounted, spec, baseOf(task)));
      const { target } = handed.mounts?.[index] ?? mount;
      if (!pin) return [];
      const name = nameOn(state.nodes.get(nodeId), pin);
      return [{ target, name, pin: pin.origin ?? 'first', ...(pin.isInherited && { wasSeen: true }) }];
    }),
  );
  return pinned?.length ? pinned : undefined;
}

function pinAt(state: State, task: Task, node: Node, unprovenBy: string | undefined): void {
  const [{ spec }, slot] = [task, baseOf(task)];
  const { pin: table } = state.pins.tables;
  const { service } = spec;
  for (const mounted of mountsOf(spec, slot)) {
    const pin = state.pins.get(service, slot, mounted);
    const { kind, name } = mounted;
    if (!pinsOn(state, node.id, mounted)) {
      if (pin && mounted.writes) table.delete(pinKey(pin));
    } else if (pin?.nodeId !== node.id) {
      const { origin, isInherited } = state.pins.anyAt(node.id, mounted) ?? { origin: task.id };
      const history = { origin, ...(isInherited && { isInherited }) };
      table.put({ service, slot, kind, name, nodeId: node.id, nodeName: node.name, unprovenBy, ...history });
    } else if (pin.unprovenBy !== undefined && pin.unprovenBy !== unprovenBy) {
      // An earlier task has yet to say whether it had a container, so this one's failure must not undo the pin.
      table.put({ ...pin, unprovenBy: undefined });
    }
  }
}

/**
 * A slot is pinned as soon as its task may start, since the node can be lost before its first report. The pin goes
 * again if the task ends without ever having had a container. A global service's slot is its node, and needs none.
 */
export function pinTask(state: State, task: Task): void {
  if (task.nodeId === undefined || mountsOf(task.spec).length === 0) return;
  const [node, slot] = [state.nodes.get(task.nodeId), baseOf(task)];
  if (!node || slot === node.id) return;
  if (task.desired === 'running' && !hasEnded(task)) {
    pinAt(state, task, node, hadContainer(task) ? undefined : task.id);
    return;
  }
  for (const mounted of mountsOf(task.spec, slot)) {
    const pin = state.pins.get(task.spec.service, slot, mounted);
    if (pin?.unprovenBy !== task.id) continue;
    if (hadContainer(task)) state.pins.tables.pin.put({ ...pin, unprovenBy: undefined });
    else if (hasEnded(task)) state.pins.tables.pin.delete(pinKey(pin));
  }
}

/** For a store from before there were pins. Of a slot's tasks, the newest that ran has the last word. */
export function derivePins(state: State): void {
  for (const task of [...state.tasks.values()].sort((a, b) => a.serial - b.serial)) {
    const mayHaveRun = hadContainer(task) || (task.desired !== 'ready' && holdsRoom(task));
    const node = state.nodes.get(mayHaveRun ? task.nodeId : isWanted(task) ? task.dataNodeId : undefined);
    if (node && baseOf(task) !== node.id) pinAt(state, task, node, undefined);
  }
  state.clusters.put({ ...state.cluster, hasPins: true });
}

/** Whether a node has what a removed one had. A copy that was there all along is some other slot's, or is stale. */
function hasInherited(state: State, node: Node, pin: Pin, before: Stock | undefined): boolean {
  const isNamesake = node.name === pin.nodeName;
  if (pin.kind === 'host-volume') return isNamesake && Object.hasOwn(node.fingerprint.hostVolumes ?? {}, pin.name);
  if (presenceOn(state, node, pin) !== 'there') return false;
  if (isNamesake || pin.kind === 'path') return isNamesake;
  const isTaken = [...state.pins.byData.of(dataKey(pin)).values()].some(({ nodeId }) => nodeId === node.id);
  // Docker makes an empty one for whoever mounts it.
  const isMadeHere = [...state.tasksByNode.of(node.id).values()].some((task) =>
    mountsOf(task.spec, baseOf(task)).some((mounted) => dataKey(mounted) === dataKey(pin)),
  );
  return !isTaken && !isMadeHere && !before?.volumes.includes(nameOn(node, pin));
}

/** Gives a node the slots that wait for data which it turns out to have. `before` is its stock until now. */
export function adoptOrphans(turn: Turn, node: Node, before: Stock | undefined): void {
  const { state } = turn;
  const removed = [...state.pins.byNode.names()].filter((nodeId) => !state.nodes.get(nodeId));
  for (const nodeId of removed) {
    const inherited = [...state.pins.byNode.of(nodeId).values()].filter((pin) =>
      hasInherited(state, node, pin, before),
    );
    for (const pin of inherited) {
      state.pins.tables.pin.put({ ...pin, nodeId: node.id, nodeName: node.name, unprovenBy: undefined });
      const message = `${pin.service}.${pin.slot} has found ${pin.name} again, on ${node.name}`;
      turn.emit({ type: 'data.found', message, service: pin.service, node: node.name });
    }
  }
}
