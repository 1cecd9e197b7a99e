import type { RestartPolicy } from '../../shared/model/spec.ts';
import type { Assignment } from '../../shared/model/task.ts';
import { formatBytes, plural } from '../../shared/util/quantity.ts';
import type { ContainerView } from '../docker/engine.ts';
import type { Exit, TaskMemory } from './memory.ts';

const FIRST_BACK_OFF_MS = 500;
const MAX_BACK_OFF_MS = 60_000;
const CRASHES_RESET_MS = 5000;
/** Longer than the above, so that a container which dies every six seconds is still slowed down. */
const BACK_OFF_RESET_MS = 10_000;

export const DETACHED = 'a container that it shares with has stopped or been replaced';

/** The exit code after SIGKILL. */
export const KILLED = 137;

const ALWAYS: RestartPolicy = { condition: 'any' };

export function exitOf(task: Assignment, container: ContainerView | undefined, memory: TaskMemory): Exit {
  const exitCode = container?.status === 'created' ? undefined : container?.exitCode;
  if (memory.unhealthy) return { exitCode, failed: true, reason: memory.unhealthy };
  if (exitCode === undefined)
    return { failed: true, reason: 'its container was removed by something other than Berth' };
  if (container?.outOfMemory && exitCode === KILLED) {
    const limitBytes = task.container.limits?.memoryBytes;
    const limit = limitBytes ? ` (its limit is ${formatBytes(limitBytes)})` : '';
    return { exitCode, failed: true, reason: `killed: out of memory${limit}` };
  }
  return { exitCode, failed: exitCode !== 0, reason: `exited with code ${exitCode}` };
}

/** Applies the restart policy to an exit: the task gets either an outcome or a time to start again. */
export function afterExit(task: Assignment, before: TaskMemory, exit: Exit, nowMs: number): TaskMemory {
  const { condition, maxAttempts, delayMs } = task.container.restart ?? ALWAYS;
  const memory = {
    ...before,
    started: true,
    live: false,
    up: undefined,
    unhealthy: undefined,
    restart: undefined,
    doubtedUntilMs: undefined,
  };
  const end = (reason: string): TaskMemory => ({
    ...memory,
    outcome: { state: exit.failed ? 'failed' : 'complete', exitCode: exit.exitCode, reason },
  });
  if (before.fencedOff || before.detached) {
    const stopped = { failed: false, reason: before.fencedOff ? 'it was stopped while no manager answered' : DETACHED };
    return { ...memory, restart: { atMs: nowMs, exit: stopped, isAttempt: false } };
  }
  if (condition === 'none') return end(exit.reason);
  // An engine that shuts down stops its containers, and a well-behaved one then exits with 0.
  if (before.interrupted) {
    const reason = 'it stopped while the engine was away';
    return { ...memory, restart: { atMs: nowMs, exit: { ...exit, reason }, isAttempt: false } };
  }
  if (condition === 'on-failure' && !exit.failed) return end(exit.reason);
  if (maxAttempts !== undefined && memory.attempts >= maxAttempts) {
    return end(`${exit.reason}; gave up after ${plural(memory.attempts, 'restart')}`);
  }
  const backOffMs =
    memory.backOffs === 0 ? 0 : Math.min(FIRST_BACK_OFF_MS * 2 ** (memory.backOffs - 1), MAX_BACK_OFF_MS);
  return {
    ...memory,
    crashes: memory.crashes + 1,
    backOffs: memory.backOffs + 1,
    restart: { atMs: nowMs + (delayMs ?? backOffMs), exit, isAttempt: true },
  };
}

/** Notes that its container was started, or that a restart was tried. */
export function afterStart(memory: TaskMemory): TaskMemory {
  const { restart } = memory;
  return {
    ...memory,
    started: true,
    live: true,
    restart: undefined,
    fencedOff: undefined,
    detached: undefined,
    doubtedUntilMs: undefined,
    restarts: memory.restarts + (restart ? 1 : 0),
    attempts: memory.attempts + (restart?.isAttempt ? 1 : 0),
  };
}

/** Notes that its running container is to be stopped for want of a manager. */
export function afterFencing(memory: TaskMemory): TaskMemory {
  return { ...afterStart(memory), fencedOff: true, up: undefined, unhealthy: undefined };
}

/** Clears the counters that a run has outlasted, and says when the next one is due. */
export function afterUptime(
  task: Assignment,
  before: TaskMemory,
  sinceMs: number,
  nowMs: number,
): { memory: TaskMemory; wakeAtMs: number } {
  const memory = { ...before };
  let wakeAtMs = Infinity;
  for (const [counter, afterMs] of [
    ['crashes', CRASHES_RESET_MS],
    ['backOffs', BACK_OFF_RESET_MS],
    ['attempts', task.container.restart?.windowMs ?? Infinity],
  ] as const) {
    if (nowMs >= sinceMs + afterMs) memory[counter] = 0;
    else if (memory[counter] > 0) wakeAtMs = Math.min(wakeAtMs, sinceMs + afterMs);
  }
  return { memory, wakeAtMs };
}
