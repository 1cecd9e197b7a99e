// Turns a verdict into the report that the manager receives.
import { MAX_REASON_LENGTH, type TaskReport, UNRELEASED } from '../../../shared/model/task.ts';
import { isFinal } from '../../../shared/model/task-state.ts';
import { isAlive } from '../../docker/engine.ts';
import type { ObservedState } from '../observed-state.ts';
import { retryKey } from '../steps.ts';
import type { TaskRecord } from '../task-record.ts';
import type { TaskContext, Verdict } from './task-context.ts';

export function reportOf(context: TaskContext, { record, up = false, isUnhealthy, reason, step }: Verdict): TaskReport {
  const { task, observed } = context;
  // A container that was created ahead is not reported: the manager would conclude that the task may have run.
  const isAhead = task.desired === 'ready' && context.container?.status === 'created';
  const container = isAhead ? undefined : context.container;
  const { outcome, restart } = record;
  const prepared = record.image === 'present' || container !== undefined;
  const begun = record.begun || record.started || container !== undefined || (prepared && task.desired === 'running');
  const failure = step && observed.retries.get(retryKey(step))?.reason;
  const why = outcome ? outcome.reason : (failure ?? reason ?? (restart && `${restart.exit.reason}; restarting`));
  const hasPorts = !outcome && observed.outage === undefined && isAlive(container) && container?.ports.length;
  return {
    id: task.id,
    state: outcome?.state ?? (record.ran ? 'running' : begun ? 'starting' : 'assigned'),
    prepared,
    started: record.started || undefined,
    up,
    unhealthy: isUnhealthy || undefined,
    restarts: record.restarts,
    crashes: record.crashes,
    exitCode: outcome ? outcome.exitCode : restart?.exit.exitCode,
    reason: why?.slice(0, MAX_REASON_LENGTH),
    containerId: container?.id,
    ports: hasPorts ? container?.ports : undefined,
    anonymous: container?.anonymous?.map(({ target }) => target),
  };
}

/**
 * Holds back a task's end until its task hooks have released everything, because the manager gives an ended task's
 * volumes and address to others. If releasing fails, the task is reported as still active, with the cause.
 */
export function unlessHeld(report: TaskReport, observed: ObservedState, { ran }: TaskRecord): TaskReport | undefined {
  if (!isFinal(report.state) || !observed.held.has(report.id)) return report;
  const failure = observed.retries.get(retryKey({ type: 'release-resources', name: report.id }))?.reason;
  if (failure === undefined) return undefined;
  const reason = `${UNRELEASED}: ${failure}`.slice(0, MAX_REASON_LENGTH);
  return { ...report, state: ran ? 'running' : 'starting', reason };
}
