// Restart policies: how a task's record changes when its container exits, starts and stays up.
import type { RestartPolicy } from '../../../shared/model/spec.ts';
import type { Assignment } from '../../../shared/model/task.ts';
import { backOffMs } from '../../../shared/util/back-off.ts';
import { formatBytes, plural } from '../../../shared/util/quantity.ts';
import type { ContainerView } from '../../docker/engine.ts';
import type { Exit, TaskRecord } from '../task-record.ts';

const FIRST_BACK_OFF_MS = 500;
const MAX_BACK_OFF_MS = 60_000;
const CRASHES_RESET_MS = 5000;
/** Longer than CRASHES_RESET_MS, so that a container that dies every six seconds is still slowed down. */
const BACK_OFF_RESET_MS = 10_000;

export const DETACHED = 'a container that it shares with has stopped or been replaced';

/** The exit code after SIGKILL. */
export const KILLED = 137;

const ALWAYS: RestartPolicy = { condition: 'any' };

export function exitOf(task: Assignment, container: ContainerView | undefined, record: TaskRecord): Exit {
  const exitCode = container?.status === 'created' ? undefined : container?.exitCode;
  if (record.unhealthy) return { exitCode, failed: true, reason: record.unhealthy };
  if (exitCode === undefined)
    return { failed: true, reason: 'its container was removed by something other than Berth' };
  if (container?.outOfMemory && exitCode === KILLED) {
    const limitBytes = task.container.limits?.memoryBytes;
    const limit = limitBytes ? ` (its limit is ${formatBytes(limitBytes)})` : '';
    return { exitCode, failed: true, reason: `killed: out of memory${limit}` };
  }
  return { exitCode, failed: exitCode !== 0, reason: `exited with code ${exitCode}` };
}

/** Applies the restart policy to an exit. The returned record has either an outcome or a time to start again. */
export function afterExit(task: Assignment, before: TaskRecord, exit: Exit, nowMs: number): TaskRecord {
  const { condition, maxAttempts, delayMs } = task.container.restart ?? ALWAYS;
  const record = {
    ...before,
    started: true,
    live: false,
    up: undefined,
    unhealthy: undefined,
    restart: undefined,
    exitPendingUntilMs: undefined,
  };
  const end = (reason: string): TaskRecord => ({
    ...record,
    outcome: { state: exit.failed ? 'failed' : 'complete', exitCode: exit.exitCode, reason },
  });
  if (before.fencedOff || before.detached) {
    const stopped = { failed: false, reason: before.fencedOff ? 'it was stopped while no manager answered' : DETACHED };
    return { ...record, restart: { atMs: nowMs, exit: stopped, isAttempt: false } };
  }
  if (condition === 'none') return end(exit.reason);
  // An engine that shuts down stops its containers, and a clean exit caused by that must not complete the task.
  if (before.interrupted) {
    const reason = 'it stopped while the engine was away';
    return { ...record, restart: { atMs: nowMs, exit: { ...exit, reason }, isAttempt: false } };
  }
  if (condition === 'on-failure' && !exit.failed) return end(exit.reason);
  if (maxAttempts !== undefined && record.attempts >= maxAttempts) {
    return end(`${exit.reason}; gave up after ${plural(record.attempts, 'restart')}`);
  }
  const waitMs = record.backOffs === 0 ? 0 : backOffMs(record.backOffs - 1, FIRST_BACK_OFF_MS, MAX_BACK_OFF_MS);
  return {
    ...record,
    crashes: record.crashes + 1,
    backOffs: record.backOffs + 1,
    restart: { atMs: nowMs + (delayMs ?? waitMs), exit, isAttempt: true },
  };
}

/** Records that the task's container was started, or that a restart was attempted. */
export function afterStart(record: TaskRecord): TaskRecord {
  const { restart } = record;
  return {
    ...record,
    started: true,
    live: true,
    restart: undefined,
    fencedOff: undefined,
    detached: undefined,
    exitPendingUntilMs: undefined,
    restarts: record.restarts + (restart ? 1 : 0),
    attempts: record.attempts + (restart?.isAttempt ? 1 : 0),
  };
}

/** Records that the task's running container is being stopped because no manager answers. */
export function afterFencing(record: TaskRecord): TaskRecord {
  return { ...afterStart(record), fencedOff: true, up: undefined, unhealthy: undefined };
}

/** Resets each restart counter once the container has been up long enough, and returns when the next reset is due. */
export function afterUptime(
  task: Assignment,
  before: TaskRecord,
  sinceMs: number,
  nowMs: number,
): { record: TaskRecord; wakeAtMs: number } {
  const record = { ...before };
  let wakeAtMs = Infinity;
  for (const [counter, afterMs] of [
    ['crashes', CRASHES_RESET_MS],
    ['backOffs', BACK_OFF_RESET_MS],
    ['attempts', task.container.restart?.windowMs ?? Infinity],
  ] as const) {
    if (nowMs >= sinceMs + afterMs) record[counter] = 0;
    else if (record[counter] > 0) wakeAtMs = Math.min(wakeAtMs, sinceMs + afterMs);
  }
  return { record, wakeAtMs };
}
