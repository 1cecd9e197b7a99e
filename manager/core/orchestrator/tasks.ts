import { baseOf, hasEnded } from '../state/queries.ts';
import type { Retry, Service, Spec, Task } from '../state/records.ts';
import type { Turn } from '../state/transaction.ts';

const REMEMBERED_FAILED_NODES = 5;

/** An agent's reason, less its word that the container is being restarted. */
export function causeIn(reason: string | undefined): string | undefined {
  return reason?.replace(/; restarting$/, '');
}

export function emitServiceEvent(turn: Turn, service: Service, type: string, what: string, actor?: string): void {
  turn.emit({ type, message: `${service.name} ${what}`, stack: service.stack, service: service.name, actor });
}

export function emitTaskEvent(turn: Turn, task: Task, type: string, what: string): void {
  const { stack, service } = task.spec;
  const node = turn.state.nodes.get(task.nodeId)?.name;
  const name = baseOf(task) === task.nodeId ? service : `${service}.${baseOf(task)}`;
  turn.emit({ type, message: `${name} on ${node ?? 'no node'} ${what}`, stack, service, task: task.id, node });
}

export function createTask(
  turn: Turn,
  spec: Spec,
  slot: string,
  fields: Pick<Task, 'desired' | 'run' | 'replaces' | 'retry' | 'targetNodeId' | 'isMove' | 'followsGroup'>,
): Task {
  return turn.state.tasks.put({
    id: turn.random.id(),
    serial: turn.state.lastTaskSerial + 1,
    spec,
    slot,
    status: { state: 'pending' },
    // Named now, so that the copy that fills them in has the same shape, and is quick to make.
    nodeId: undefined,
    grants: undefined,
    unplacedAtMs: undefined,
    createdAtMs: turn.nowMs,
    ...fields,
  });
}

/** Stops wanting a task. One that was never allowed a container has nothing to stop, and ends here and now. */
export function retire(turn: Turn, task: Task, stopReason: string): void {
  if (task.nodeId === undefined) {
    turn.state.tasks.delete(task.id);
    return;
  }
  const endsNow = task.desired === 'ready' && !hasEnded(task);
  const status = endsNow ? { state: 'shutdown' as const } : task.status;
  // The container of one that was crashing is kept, so that its last lines can be shown.
  const failed = task.failed || Boolean(task.status.crashes) || task.status.state === 'failed' || undefined;
  turn.state.tasks.put({ ...task, desired: 'shutdown', failed, status, stopReason, stoppedAtMs: turn.nowMs });
  if (!endsNow && !hasEnded(task)) emitTaskEvent(turn, task, 'task.stopping', `is being stopped: ${stopReason}`);
}

/** Retires a task that failed, and gives what its next attempt has to know. */
export function giveUp(turn: Turn, task: Task): Retry {
  const reason = causeIn(task.status.reason) ?? `its task ended as ${task.status.state}`;
  const { nodeId = '' } = task;
  const others = task.retry?.nodeIds.filter((id) => id !== nodeId) ?? [];
  retire(turn, { ...task, failed: true }, reason);
  return {
    count: (task.retry?.count ?? 0) + 1,
    nodeIds: [...others, nodeId].slice(-REMEMBERED_FAILED_NODES),
    reason,
    sinceMs: turn.nowMs,
  };
}
