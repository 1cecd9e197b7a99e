import { type Group, groupOf, instanceNumberOf, memberSlotsOf } from '../scheduler/affinity/groups.ts';
import { projectOf } from '../scheduler/affinity/projects.ts';
import { emitTaskEvent } from '../state/events.ts';
import { locationKey, type Pin } from '../state/pins.ts';
import { baseOf, holdsRoom, isPerNode, isWanted } from '../state/queries.ts';
import type { Change, Task } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { retire } from '../state/tasks.ts';
import type { Transaction } from '../state/transaction.ts';
import { stopsTasks } from '../state/volumes.ts';
import { dataLeftBy } from '../storage/losses.ts';
import { describe } from '../storage/mounts.ts';
import { adoptOrphans, hadContainer, pinsHolding, pinTask, renumberAnonymous } from '../storage/pinning.ts';
import { stopUsers } from '../storage/repinning.ts';
import { writesToShare, writtenKeys } from '../storage/writers.ts';
import { hasArrived } from './relocator.ts';

// The change hook that keeps tasks with their data. It pins slots, stops a task that is away from its data, and has
// tasks reconciled when the data, group or project that they wait for has moved.

/** Has the other slots of each task's group instance reconciled, since they may have to follow the task to its node. */
function wakeGroupInstances({ state, work }: Transaction, changed: Task[]): void {
  const woken = new Map<Group, Set<string>>();
  for (const task of changed) {
    const group = task.unitOrder === undefined ? undefined : groupOf(state, task.spec);
    if (!group) continue;
    const [keys, number] = [woken.get(group) ?? new Set<string>(), instanceNumberOf(group, task)];
    if (keys.has(`${number} ${task.nodeId}`)) continue;
    woken.set(group, keys.add(`${number} ${task.nodeId}`));
    for (const { service, slot, tasks } of memberSlotsOf(state, group, number)) {
      if (tasks.some((other) => isWanted(other) && holdsRoom(other) && other.nodeId !== task.nodeId))
        work.addSlot(service.name, slot);
    }
  }
}

/** Has the tasks reconciled that are still on a node which their project has left, since they may have to follow. */
function wakeLeftBehind({ state, work }: Transaction, changed: Task[]): void {
  const tasks = changed.flatMap(({ spec, slot }) => state.slotTasks(spec.service, slot));
  const leftNodeIds = new Set(tasks.flatMap((task) => (hasArrived(state, task) && task.projectLeft?.nodeId) || []));
  for (const nodeId of leftNodeIds) {
    for (const task of state.tasksByNode.of(nodeId).values())
      if (isWanted(task) && projectOf(state, task.spec)) work.addSlot(task.spec.service, task.slot);
  }
}

/** Emits an event if a slot leaves data behind. A move from a lost node has no command that could warn the user. */
function reportDataLeft(tx: Transaction, task: Task): void {
  const last = tx.state.slotTasks(task.spec.service, task.slot).findLast(hadContainer);
  const loss = last && last.id !== task.id && dataLeftBy(tx.state, last);
  if (loss) emitTaskEvent(tx, task, 'data.left', `leaves ${loss}`);
}

/**
 * The manager's part of the rule "no empty start". Every task and pin passes here before a node is told of it. So a
 * task on another node than its slot's data is stopped, whatever placed it there and whenever the pin was made.
 */
function keepWithData(tx: Transaction, task: Task): void {
  if (!isWanted(task) || !holdsRoom(task)) return;
  const away = pinsHolding(tx.state, task.spec, baseOf(task)).find(({ nodeId }) => nodeId !== task.nodeId);
  if (away) retire(tx, task, `${describe(away)} is on ${away.nodeName}`);
}

function onPinChange(tx: Transaction, before: Pin | undefined, after: Pin | undefined): void {
  if (before && before.nodeId !== after?.nodeId) tx.work.hasNewAffinity = true;
  const { state } = tx;
  // `projectNodeIdOf` may have changed, and the scheduler judges a node again only when its record has.
  if (
    (before?.isCarried ?? after?.isCarried) &&
    (before?.nodeId !== after?.nodeId || before?.isLeft !== after?.isLeft)
  ) {
    const projectNodeId = state.services.get((after ?? before)?.service)?.spec.placement.projectNodeId;
    const nodes = projectNodeId
      ? [before?.nodeId, after?.nodeId, projectNodeId].flatMap((id) => state.nodes.get(id) ?? [])
      : [];
    for (const node of nodes) state.nodes.put({ ...node });
  }
  // With the pin gone, nothing shows that a pending task was waiting for data, so the scheduler would not retry it.
  for (const task of before?.isAnonymous && !after ? [...state.pendingByService.of(before.service).values()] : []) {
    state.tasks.put({ ...task, unplacedAtMs: undefined });
    tx.work.addSlot(task.spec.service, task.slot);
  }
  if (!after || before?.nodeId === after.nodeId) return;
  const tasks = state.services.get(after.service)?.job
    ? state.tasksOf(after.service)
    : state.slotTasks(after.service, after.slot);
  for (const task of tasks) {
    // The task's container may already exist, with a new volume of its own. Only a successor inherits the old volume.
    const isUnaware = after.isAnonymous && !before && task.desired === 'ready' && holdsRoom(task) && !task.replaces;
    if (isUnaware) retire(tx, task, `its slot has turned out to have data in ${describe(after)}`);
    else keepWithData(tx, task);
  }
}

function checkAndPin(tx: Transaction, id: string): void {
  const { tasks } = tx.state;
  const task = tasks.get(id);
  if (task) keepWithData(tx, task);
  if (task) pinTask(tx.state, tasks.get(id) ?? task);
}

/**
 * Checks the pins again, since whether an anonymous volume pins its slot depends on the service's replicas and spec.
 */
function onServiceChange(tx: Transaction, { key, before, after }: Change<'service'>): void {
  const service = tx.state.services.get(key);
  if (!service || (before?.replicas === after?.replicas && before?.spec === after?.spec)) return;
  renumberAnonymous(tx.state, service);
  for (const task of before ? tx.state.tasksOf(key) : [])
    if (task.status.anonymous && isWanted(task)) checkAndPin(tx, task.id);
}

/** Whether a task that has ended may have been keeping another task from writing to the same data. */
function wasWriter(state: State, task: Task): boolean {
  const service = state.services.get(task.spec.service);
  const isModeUnchanged = service && isPerNode(service) === (baseOf(task) === task.nodeId);
  return isModeUnchanged ? writesToShare(state, task) : writtenKeys(task.spec, baseOf(task)).length > 0;
}

function onTaskChanges(tx: Transaction, changes: Change<'task'>[]): void {
  const { state, work } = tx;
  const freedNodeIds = new Set<string>();
  const mayMoveGroup: Task[] = [];
  const mayMoveProject: Task[] = [];
  let hasWriterEnded = false;
  for (const { key, before, after } of changes) {
    if (before?.nodeId !== undefined && holdsRoom(before) && !(after && holdsRoom(after))) {
      freedNodeIds.add(before.nodeId);
      hasWriterEnded ||= wasWriter(state, before);
    }
    if (after?.nodeId === undefined) continue;
    if (before?.nodeId === undefined) reportDataLeft(tx, after);
    checkAndPin(tx, key);
    if (before?.desired !== after.desired || before.nodeId === undefined) mayMoveGroup.push(after);
    if (after.projectLeft || (before && before.desired !== after.desired)) mayMoveProject.push(after);
  }
  const onFreedNodes = [...freedNodeIds].flatMap((nodeId) => [...state.tasksByNode.of(nodeId).values()]);
  wakeGroupInstances(tx, [...mayMoveGroup, ...onFreedNodes]);
  wakeLeftBehind(tx, mayMoveProject);
  if (hasWriterEnded) wakeWriters(tx);
  if (changes.some(({ before, after }) => before?.unitOrder !== undefined && before.desired !== after?.desired))
    work.hasNewAffinity = true;
}

/** Has every service that writes data reconciled, since it may be waiting for an earlier writer to end. */
function wakeWriters({ state, work }: Transaction): void {
  for (const { name, spec } of state.services.values())
    if (writtenKeys(spec, '1').length + state.pins.anonymousByService.of(name).size > 0) work.services.add(name);
}

function hasRemovedServices({ state }: Transaction): boolean {
  return [...state.slotsByService.names()].some((name) => !state.services.get(name));
}

function pinAll(tx: Transaction): void {
  for (const task of [...tx.state.tasks.values()]) if (isWanted(task) || !task.status.volumes) checkAndPin(tx, task.id);
}

/** Offers a removed node's pins to the other nodes, since its machine may already have rejoined under another name. */
function onNodeRemoved(tx: Transaction, nodeId: string): void {
  const { state } = tx;
  for (const node of state.pins.byNode.of(nodeId).size > 0 ? [...state.nodes.values()] : [])
    adoptOrphans(tx, node, state.volumes.inventories.get(node.id));
  const { unpinned } = state.pins.tables;
  for (const record of [...unpinned.values()])
    if (record.nodeId === nodeId) unpinned.delete(locationKey(nodeId, record));
}

export function onDataChanges(tx: Transaction, changes: Change[]): void {
  const { state, work } = tx;
  onTaskChanges(
    tx,
    changes.filter((change) => change.kind === 'task'),
  );
  for (const change of changes) {
    // A manager has started. Its store may be from 0.6.0, which pinned no anonymous volumes.
    if (change.kind === 'cluster' && change.before) pinAll(tx);
    if (change.kind === 'pin') onPinChange(tx, change.before, change.after);
    if (change.kind === 'service') onServiceChange(tx, change);
    if (change.kind === 'node' && !change.after) onNodeRemoved(tx, change.key);
    if (change.kind === 'unpinned') work.hasNewAffinity = true;
    if (change.kind === 'setAside' || change.kind === 'volumeMove') work.hasNewAffinity = true;
    if (change.kind === 'volumeMark' && change.before?.isAwaited) work.hasNewAffinity = true;
    if (change.kind === 'volumeMove') {
      const move = state.volumes.tables.volumeMove.get(change.key);
      if (move && stopsTasks(move)) stopUsers(tx, move);
      // A drain leaves a task alone while its data is being copied.
      if (!move && state.nodes.get(change.before?.fromNodeId)?.availability === 'drain')
        for (const task of state.tasksByNode.of(change.before?.fromNodeId ?? '').values())
          work.addSlot(task.spec.service, task.slot);
    }
    const node = change.kind === 'stock' || change.kind === 'node' ? state.nodes.get(change.key) : undefined;
    if (!node) continue;
    work.nodes.add(node.id);
    adoptOrphans(tx, node, change.kind === 'stock' ? change.before : state.volumes.inventories.get(node.id));
    if (change.kind === 'node' && node.status === 'down' && hasRemovedServices(tx)) wakeWriters(tx);
  }
}
