import { emitTaskEvent } from './events.ts';
import { hasEnded } from './queries.ts';
import type { Retry, Spec, Task } from './records.ts';
import type { Transaction } from './transaction.ts';

const REMEMBERED_FAILED_NODES = 5;

/** An agent's reason, less its word that the container is being restarted. */
export function causeIn(reason: string | undefined): string | undefined {
  return reason?.replace(/; restarting$/, '');
}

export function createTask(
  tx: Transaction,
  spec: Spec,
  slot: string,
  fields: Pick<Task, 'desired' | 'run' | 'replaces' | 'retry' | 'targetNodeId' | 'isMove' | 'followsGroup'>,
): Task {
  return tx.state.tasks.put({
    id: tx.random.id(),
    serial: tx.state.lastTaskSerial + 1,
    spec,
    slot,
    status: { state: 'pending' },
    // Named now, so that the copy that fills them in has the same shape, and is quick to make.
    nodeId: undefined,
    grants: undefined,
    unplacedAtMs: undefined,
    createdAtMs: tx.nowMs,
    ...fields,
  });
}

/** Stops wanting a task. One that was never allowed a container has nothing to stop, and ends here and now. */
export function retire(tx: Transaction, task: Task, stopReason: string): void {
  if (task.nodeId === undefined) {
    tx.state.tasks.delete(task.id);
    return;
  }
  const endsNow = task.desired === 'ready' && !hasEnded(task);
  const status = endsNow ? { state: 'shutdown' as const } : task.status;
  // The container of one that was crashing is kept, so that its last lines can be shown.
  const failed = task.failed || Boolean(task.status.crashes) || task.status.state === 'failed' || undefined;
  tx.state.tasks.put({ ...task, desired: 'shutdown', failed, status, stopReason, stoppedAtMs: tx.nowMs });
  if (!endsNow && !hasEnded(task)) emitTaskEvent(tx, task, 'task.stopping', `is being stopped: ${stopReason}`);
}

/** Retires a task that failed, and gives what its next attempt has to know. */
export function giveUp(tx: Transaction, task: Task): Retry {
  const reason = causeIn(task.status.reason) ?? `its task ended as ${task.status.state}`;
  const { nodeId = '' } = task;
  const others = task.retry?.nodeIds.filter((id) => id !== nodeId) ?? [];
  retire(tx, { ...task, failed: true }, reason);
  return {
    count: (task.retry?.count ?? 0) + 1,
    nodeIds: [...others, nodeId].slice(-REMEMBERED_FAILED_NODES),
    reason,
    sinceMs: tx.nowMs,
  };
}
