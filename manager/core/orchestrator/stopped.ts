// Stops the tasks of a service after `berth stop`.

import { holdsRoom, isAnswering, isStopped, isWanted, remainingMs, someOf } from '../state/queries.ts';
import type { Service, Task } from '../state/records.ts';
import { retire } from '../state/tasks.ts';
import type { Transaction } from '../state/transaction.ts';
import { serviceAndSlots } from '../state/work.ts';
import { HISTORY_PER_SLOT, trimHistory } from './task-history.ts';

const RECHECK_MS = 250;
/** A dependent whose container won't stop holds its dependencies up for no longer than this. */
const MAX_WAIT_MS = 120_000;

/** As under Compose, a service stops after those that depend on it, so that they can finish their work with it. */
function awaitsDependents(tx: Transaction, { name, stoppedAtMs = 0 }: Service): boolean {
  const { state, nowMs } = tx;
  const isRunning = (task: Task): boolean => holdsRoom(task) && isAnswering(state, task.nodeId);
  const isStopping = (other: Service): boolean => isStopped(other) && state.tasksOf(other.name).some(isRunning);
  if (tx.isRehearsal || remainingMs(stoppedAtMs, MAX_WAIT_MS, nowMs) === 0) return false;
  if (!someOf(state.dependents.of(name).values(), isStopping)) return false;
  tx.wake(serviceAndSlots(name), RECHECK_MS);
  return true;
}

/** A task that has completed stays in its slot, so that `berth start` doesn't run a migration again. */
export function reconcileStopped(tx: Transaction, service: Service, slots: Set<string>): void {
  const { state } = tx;
  const isWaiting = awaitsDependents(tx, service);
  for (const slot of slots) {
    for (const task of state.slotTasks(service.name, slot).filter(isWanted)) {
      const isDone = task.status.state === 'complete' && task.spec === service.spec;
      if (isDone || (isWaiting && task.status.up && task.spec === service.spec)) continue;
      retire(tx, task.desired === 'running' ? { ...task, wasStopped: true } : task, 'its service was stopped');
    }
    trimHistory(state, state.slotTasks(service.name, slot), HISTORY_PER_SLOT);
  }
}
