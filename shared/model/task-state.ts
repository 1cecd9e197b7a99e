/** A task's states, in order. The state only moves forwards, and the last four are final. */
export const TASK_STATES = [
  'pending',
  'assigned',
  'starting',
  'running',
  'complete',
  'failed',
  'rejected',
  'shutdown',
] as const;

export type TaskState = (typeof TASK_STATES)[number];

export function isFinal(state: TaskState): boolean {
  return state === 'complete' || state === 'failed' || state === 'rejected' || state === 'shutdown';
}

export function isValidTransition(from: TaskState, to: TaskState): boolean {
  return !isFinal(from) && TASK_STATES.indexOf(to) >= TASK_STATES.indexOf(from);
}
