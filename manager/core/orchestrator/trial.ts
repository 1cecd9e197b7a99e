import type { Service, Task } from '../state/records.ts';
import type { Transaction } from '../state/transaction.ts';

const TRIAL_MS = 1500;

/**
 * Whether a task that is up may be built on. A container that exits at once is often seen running first, and a release
 * like that would pass from slot to slot ahead of its own failures. So an update's first task has to stay up a moment.
 */
export function hasPassedTrial(tx: Transaction, { name, update, updateConfig }: Service, task: Task): boolean {
  if (update?.kind !== 'update' || update.isProven || update.state === 'paused') return true;
  return tx.hasWaited(name, task.upAtMs ?? 0, Math.min(TRIAL_MS, updateConfig?.monitorMs ?? TRIAL_MS));
}
