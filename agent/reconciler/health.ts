import type { Assignment } from '../../shared/model/task.ts';
import { formatDuration } from '../../shared/util/quantity.ts';
import type { ContainerView } from '../docker/engine.ts';
import { redact } from '../docker/redact.ts';
import type { TaskMemory } from './memory.ts';

/**
 * How long a container that has not been healthy since its start may fail its checks, after its `start_period`. A first
 * start often migrates a database, and Compose files seldom allow for that, since Compose never stops an unhealthy container.
 */
export const START_ALLOWANCE_MS = 30 * 60_000;

export interface HealthVerdict {
  memory: TaskMemory;
  /** Why the container is to be stopped. */
  failure?: string;
  /** Why it is not up yet. */
  reason?: string;
  wakeAtMs?: number;
}

function lastCheckOf(task: Assignment, { lastCheck }: ContainerView): string {
  if (!lastCheck) return '';
  const output = redact(lastCheck.output, task.container);
  return ` (exit code ${lastCheck.exitCode}${output && `: ${output}`})`;
}

/** What the health of a running container means for its task. Each run of the container is judged by itself. */
export function judgeHealth(
  task: Assignment,
  container: ContainerView,
  memory: TaskMemory,
  nowMs: number,
): HealthVerdict {
  const { health, startedAt, failingMs = 0 } = container;
  if (health === undefined) return { memory };
  if (health === 'healthy') return { memory: { ...memory, healthyRun: startedAt } };
  if (health === 'starting') return { memory, reason: 'waiting for its health check to pass' };
  // `cleanReason` knows a check's output by these words, and by its place at the end.
  const check = `its health check${lastCheckOf(task, container)}`;
  if (memory.healthyRun === startedAt) return { memory, failure: `failed ${check}` };

  // The engine's count of failed checks outlasts the agent, and a clock that is set after boot doesn't change it.
  const known = memory.allowance?.startedAt === startedAt ? memory.allowance : undefined;
  const allowance = known ?? { startedAt, endsAtMs: nowMs + START_ALLOWANCE_MS - failingMs };
  const span = formatDuration(START_ALLOWANCE_MS);
  if (nowMs >= allowance.endsAtMs) return { memory, failure: `had ${span} to start, and never passed ${check}` };
  return {
    memory: { ...memory, allowance },
    reason: `unhealthy, and given ${span} to finish starting: it has not yet passed ${check}`,
    wakeAtMs: allowance.endsAtMs,
  };
}
