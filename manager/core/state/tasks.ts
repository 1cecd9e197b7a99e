import { emitTaskEvent } from './events.ts';
import { hasEnded } from './queries.ts';
import type { Retry, Spec, Task } from './records.ts';
import type { Transaction } from './transaction.ts';

// The beginning and the end of a task's life in the manager.

const REMEMBERED_FAILED_NODES = 5;

/** An agent's reason for a failure, without the note that the container is being restarted. */
export function causeIn(reason: string | undefined): string | undefined {
  return reason?.replace(/; restarting$/, '');
}

/** Adds a pending task to a slot. The scheduler then finds it a node. */
export function createTask(
  tx: Transaction,
  spec: Spec,
  slot: string,
  fields: Pick<Task, 'desired' | 'run' | 'replaces' | 'retry' | 'targetNodeId' | 'isMove' | 'followsGroup' | 'oneOff'>,
): Task {
  return tx.state.tasks.put({
    id: tx.random.id(),
    serial: tx.state.lastTaskSerial + 1,
    spec,
    slot,
    status: { state: 'pending' },
    // These are named now so that the placed copy has the same V8 shape. Otherwise a deploy takes a quarter longer.
    nodeId: undefined,
    grants: undefined,
    unplacedAtMs: undefined,
    createdAtMs: tx.nowMs,
    ...fields,
  });
}

/**
 * Marks a task for shutdown. A task with no node is deleted, and one that was never allowed to start ends at once,
 * since neither has anything to stop.
 */
export function retire(tx: Transaction, task: Task, stopReason: string): void {
  if (task.nodeId === undefined) {
    tx.state.tasks.delete(task.id);
    return;
  }
  const endsNow = task.desired === 'ready' && !hasEnded(task);
  const status = endsNow ? { state: 'shutdown' as const } : task.status;
  // A failed task's container is kept, so that its last log lines can be shown.
  const failed = task.failed || Boolean(task.status.crashes) || task.status.state === 'failed' || undefined;
  tx.state.tasks.put({ ...task, desired: 'shutdown', failed, status, stopReason, stoppedAtMs: tx.nowMs });
  if (!endsNow && !hasEnded(task)) emitTaskEvent(tx, task, 'task.stopping', `is being stopped: ${stopReason}`);
}

/** Retires a task that failed, and returns the retry record for the slot's next task. */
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
