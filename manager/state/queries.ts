import { isFinal } from '../../shared/model/task-state.ts';
import type { Node, Spec, Task } from './records.ts';

/** An engine that is restarted or upgraded is back well within this, and its tasks are left where they are. */
export const ENGINE_PATIENCE_MS = 60_000;

/** How much of a wait is left. A clock that was set back ends the wait, where it would otherwise last for decades. */
export function remainingMs(sinceMs: number, durationMs: number, nowMs: number): number {
  return nowMs < sinceMs ? 0 : Math.max(0, sinceMs + durationMs - nowMs);
}

/** Its tasks can no longer be counted on, nor stopped. */
export function isLost(node: Node | undefined, nowMs: number): boolean {
  if (node?.status !== 'ready') return true;
  return node.engineLostAtMs !== undefined && remainingMs(node.engineLostAtMs, ENGINE_PATIENCE_MS, nowMs) === 0;
}

export function priorityOf({ placement }: Spec): number {
  return placement.priority ?? 50;
}

export function isWanted(task: Task): boolean {
  return task.desired !== 'shutdown';
}

export function hasEnded(task: Task): boolean {
  return isFinal(task.status.state);
}

/** Room is held until the agent says that the container has stopped, not merely until it is told to stop it. */
export function holdsRoom(task: Task): boolean {
  return task.nodeId !== undefined && !hasEnded(task);
}

export function isStopping(task: Task): boolean {
  return !isWanted(task) && holdsRoom(task);
}

export interface Occupants {
  /** The task that fills the slot. */
  current: Task | undefined;
  /** The task that is to take over from it. */
  successor: Task | undefined;
}

export function occupantsOf(slotTasks: readonly Task[]): Occupants {
  const [current, successor] = slotTasks.filter(isWanted);
  return { current, successor };
}
