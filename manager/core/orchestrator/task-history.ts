import { hasEnded, isWanted } from '../state/queries.ts';
import type { Task } from '../state/records.ts';
import type { State } from '../state/state.ts';

// Limits how many ended tasks are kept for `berth ps --all` and `berth logs`.

export const HISTORY_PER_SLOT = 4;
/** The total for all the slots that a service no longer has. */
const HISTORY_OF_VACATED_SLOTS = 20;

function isHistory(task: Task): boolean {
  return !isWanted(task) && hasEnded(task);
}

/** Deletes all but the newest `keep` of the tasks that have ended and are no longer wanted. */
export function trimHistory(state: State, tasks: readonly Task[], keep: number): void {
  if (tasks.length <= keep) return;
  const newestFirst = tasks.filter(isHistory).sort((a, b) => b.serial - a.serial);
  for (const task of newestFirst.slice(keep)) state.tasks.delete(task.id);
}

/** Trims the history of these slots, and the shared history of the slots that the service no longer has. */
export function forgetOldTasks(state: State, service: string, slots: Iterable<string>): void {
  const isVacated = (tasks: readonly Task[]): boolean => !tasks.some(isWanted) && tasks.some(isHistory);
  let someVacated = false;
  for (const slot of slots) {
    const tasks = state.slotTasks(service, slot);
    trimHistory(state, tasks, HISTORY_PER_SLOT);
    someVacated ||= isVacated(tasks);
  }
  if (!someVacated) return;
  const index = state.slotIndexes.of(service, 'history', [], (tasks) => (isVacated(tasks) ? 'vacated' : undefined));
  trimHistory(state, [...index.of('vacated').values()].flat(), HISTORY_OF_VACATED_SLOTS);
}
