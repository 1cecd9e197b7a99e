import { emitTaskEvent } from '../orchestrator/tasks.ts';
import { baseOf, holdsRoom, isWanted } from '../state/queries.ts';
import type { Change, Task } from '../state/records.ts';
import type { Turn } from '../turn.ts';
import { groupOf, seatsOf } from './groups.ts';
import { lossOf } from './losses.ts';
import { stopUsers } from './moves.ts';
import { adoptOrphans, derivePins, hadContainer, pinTask } from './pinning.ts';
import { writtenKeys } from './writers.ts';

/** The rest of a unit may have to follow a task to its node. */
function wakeUnit({ state, work }: Turn, task: Task): void {
  const group = task.unitOrder === undefined ? undefined : groupOf(state, task.spec);
  for (const { service, slot, tasks } of group ? seatsOf(state, group, baseOf(task)) : []) {
    if (tasks.some((other) => isWanted(other) && holdsRoom(other) && other.nodeId !== task.nodeId))
      work.addSlot(service.name, slot);
  }
}

/** A move that nobody asked for, as from a lost node, has no command to warn in. */
function tellOfLoss(turn: Turn, task: Task): void {
  const last = turn.state.slotTasks(task.spec.service, task.slot).findLast(hadContainer);
  const loss = last && last.id !== task.id && lossOf(turn.state, last);
  if (loss) emitTaskEvent(turn, task, 'data.left', `leaves ${loss}`);
}

function followTasks(turn: Turn, changes: Change<'task'>[]): void {
  const { state, work } = turn;
  const roomier = new Set<string>();
  let hasWriterLeft = false;
  for (const { key, before, after } of changes) {
    if (before?.nodeId !== undefined && holdsRoom(before) && !(after && holdsRoom(after))) {
      roomier.add(before.nodeId);
      hasWriterLeft ||= !state.services.get(before.spec.service) && writtenKeys(before.spec, baseOf(before)).length > 0;
    }
    if (after?.nodeId === undefined) continue;
    if (before?.nodeId === undefined) tellOfLoss(turn, after);
    if (after.spec.container.mounts) pinTask(state, state.tasks.get(key) ?? after);
    if (before?.desired !== after.desired || before.nodeId === undefined) wakeUnit(turn, after);
  }
  for (const nodeId of roomier) for (const task of state.tasksByNode.of(nodeId).values()) wakeUnit(turn, task);
  if (hasWriterLeft) wakeWriters(turn);
  if (changes.some(({ before, after }) => before?.unitOrder !== undefined && before.desired !== after?.desired))
    work.isRetied = true;
}

function wakeWriters({ state, work }: Turn): void {
  for (const { name, spec } of state.services.values()) if (writtenKeys(spec, '1').length > 0) work.services.add(name);
}

function hasRemovedServices({ state }: Turn): boolean {
  return [...state.slotsByService.names()].some((name) => !state.services.get(name));
}

export function followData(turn: Turn, changes: Change[]): void {
  const { state, work } = turn;
  followTasks(
    turn,
    changes.filter((change) => change.kind === 'task'),
  );
  for (const change of changes) {
    if (change.kind === 'cluster' && !state.cluster.hasPins) derivePins(state);
    if (change.kind === 'pin' && change.before && change.before.nodeId !== change.after?.nodeId) work.isRetied = true;
    if (change.kind === 'setAside' || change.kind === 'volumeMove') work.isRetied = true;
    if (change.kind === 'volumeMove') {
      const move = state.volumes.tables.volumeMove.get(change.key);
      if (move) stopUsers(turn, move);
    }
    const node = change.kind === 'stock' || change.kind === 'node' ? state.nodes.get(change.key) : undefined;
    if (!node) continue;
    work.nodes.add(node.id);
    adoptOrphans(turn, node, change.kind === 'stock' ? change.before : state.volumes.tables.stock.get(node.id));
    if (change.kind === 'node' && node.status === 'down' && hasRemovedServices(turn)) wakeWriters(turn);
  }
}
