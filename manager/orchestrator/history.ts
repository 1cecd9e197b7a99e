import { hasEnded, isWanted } from '../state/queries.ts';
import type { Task } from '../state/records.ts';
import type { State } from '../state/state.ts';

export const HISTORY_PER_SLOT = 4;
/** In all, for the slots that a service no longer has. */
export const HISTORY_OF_VACATED_SLOTS = 20;

function isHistory(task: Task): boolean {
  return !isWanted(task) && hasEnded(task);
}

/** Forgets all but the newest `keep` of the tasks that are over. */
export function trimHistory(state: State, tasks: readonly Task[], keep: number): void {
  if (tasks.length <= keep) return;
  const newestFirst = tasks.filter(isHistory).sort((a, b) => b.serial - a.serial);
  for (const task of newestFirst.slice(keep)) state.tasks.delete(task.id);
}
