import type { Assignment } from '../../shared/model/task.ts';
import { formatDuration } from '../../shared/util/quantity.ts';
import type { ContainerView } from '../docker/engine.ts';
import { redact } from '../docker/redact.ts';
import type { TaskRecord } from './task-record.ts';

/**
 * How long after its `start_period` a container that has never been healthy may go on failing its checks. A first start
 * often migrates a database, and Compose files seldom allow time for that, because Compose never stops an unhealthy
 * container.
 */
export const START_ALLOWANCE_MS = 30 * 60_000;

export interface HealthVerdict {
  record: TaskRecord;
  /** Set if the container must be stopped, and says why. */
  failure?: string;
  /** Set if the task isn't up yet, and says why. */
  reason?: string;
  wakeAtMs?: number;
}

function lastCheckOf(task: Assignment, { lastCheck }: ContainerView): string {
  if (!lastCheck) return '';
  const output = redact(lastCheck.output, task.container);
  return ` (exit code ${lastCheck.exitCode}${output && `: ${output}`})`;
}

/** Decides what a running container's health means for its task. Each run of the container is judged on its own. */
export function judgeHealth(
  task: Assignment,
  container: ContainerView,
  record: TaskRecord,
  nowMs: number,
): HealthVerdict {
  const { health, startedAt, failingMs = 0 } = container;
  if (health === undefined) return { record };
  if (health === 'healthy') return { record: { ...record, healthyRun: startedAt } };
  if (health === 'starting') return { record, reason: 'waiting for its health check to pass' };
  // `cleanReason` finds the check's output by these words, and expects it at the end of the reason.
  const check = `its health check${lastCheckOf(task, container)}`;
  if (record.healthyRun === startedAt) return { record, failure: `failed ${check}` };

  // `failingMs` comes from the engine's count of failed checks, which survives an agent restart and isn't affected when
  // the wall clock is set after boot.
  const known = record.allowance?.startedAt === startedAt ? record.allowance : undefined;
  const allowance = known ?? { startedAt, endsAtMs: nowMs + START_ALLOWANCE_MS - failingMs };
  const span = formatDuration(START_ALLOWANCE_MS);
  if (nowMs >= allowance.endsAtMs) return { record, failure: `had ${span} to start, and never passed ${check}` };
  return {
    record: { ...record, allowance },
    reason: `unhealthy, and given ${span} to finish starting: it has not yet passed ${check}`,
    wakeAtMs: allowance.endsAtMs,
  };
}
