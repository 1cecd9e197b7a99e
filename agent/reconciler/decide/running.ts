// The cases for a task that should run and whose container is alive, in the order in which they apply.
import type { ContainerView } from '../../docker/engine.ts';
import { judgeHealth } from '../health.ts';
import type { Step } from '../steps.ts';
import type { TaskRecord } from '../task-record.ts';
import { afterFencing, afterStart, afterUptime, DETACHED } from './restart.ts';
import { hasLostNamespace } from './shared-namespaces.ts';
import { CUT_OFF, type TaskContext, type Verdict } from './task-context.ts';

/** A stop that has begun is finished even if a manager is back, because the container may have had its signal. */
function mustBeFenced({ task, observed }: TaskContext, record: TaskRecord): boolean {
  return Boolean(record.fencedOff || (task.fenced && observed.isCutOff));
}

function isDetached({ shared, container }: TaskContext, record: TaskRecord): boolean {
  return Boolean(
    record.detached || (shared && !shared.isUnsettled && hasLostNamespace(shared, container, record.startedIn)),
  );
}

export function whileAlive(context: TaskContext, container: ContainerView, before: TaskRecord): Verdict {
  const { task, name, shared } = context;
  if (mustBeFenced(context, before))
    return { record: afterFencing(before), reason: CUT_OFF, step: { type: 'stop', name, container } };
  const record = { ...afterStart(before), up: undefined };
  if (isDetached(context, before)) {
    const step: Step = { type: 'stop', name, container, forTask: task };
    return { record: { ...record, detached: true }, reason: DETACHED, step };
  }
  if (shared && !shared.isUnsettled) record.startedIn = shared.generation;
  if (container.status === 'paused')
    return { record, reason: 'its container was paused by something other than Berth' };
  const excusedUntilMs = context.observed.excusedUntilMs?.get(container.id) ?? 0;
  if (container.health !== 'unhealthy' || context.nowMs >= excusedUntilMs)
    return whileRunning(context, container, record, before.up);
  const verdict = whileRunning(context, { ...container, health: 'healthy' }, record, before.up);
  return { ...verdict, wakeAtMs: Math.min(verdict.wakeAtMs ?? Infinity, excusedUntilMs) };
}

/** A running container is up once its `post_start` hooks and health check have passed, and is stopped if they fail. */
function whileRunning(
  { task, name, nowMs }: TaskContext,
  container: ContainerView,
  before: TaskRecord,
  lastUp: TaskRecord['up'],
): Verdict {
  const { startedAt } = container;
  const { record, failure, reason, wakeAtMs } = judgeHealth(task, container, before, nowMs);
  const isUnhealthy = container.health === 'unhealthy';
  const stepOf = (type: 'stop' | 'post-start'): Step => ({ type, name, container, forTask: task });
  const stopFor = (unhealthy: string): Verdict => ({
    record: { ...record, unhealthy },
    reason: unhealthy,
    isUnhealthy,
    step: stepOf('stop'),
  });
  const hasHooks = task.container.settings?.postStart !== undefined;
  if (failure) return stopFor(failure);
  if (hasHooks && record.hooked !== startedAt)
    return { record, reason: 'running its post_start hooks', isUnhealthy, step: stepOf('post-start') };
  if (hasHooks && record.hookFailure) return stopFor(record.hookFailure);
  if (reason) return { record, reason, isUnhealthy, wakeAtMs };
  const up = lastUp && lastUp.startedAt === startedAt ? lastUp : { sinceMs: nowMs, startedAt };
  return { ...afterUptime(task, { ...record, ran: true, unhealthy: undefined, up }, up.sinceMs, nowMs), up: true };
}
