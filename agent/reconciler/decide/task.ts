// Decides one task's next step. The cases are in running.ts for a live container, and in stopped.ts otherwise.
import type { Assignment, TaskReport } from '../../../shared/model/task.ts';
import { containerName, isAlive } from '../../docker/engine.ts';
import { isInFlux, type ObservedState } from '../observed-state.ts';
import { retryKey, type Step, subjectOf } from '../steps.ts';
import { NEW_TASK, type TaskRecord } from '../task-record.ts';
import { reportOf } from './report.ts';
import { whileAlive } from './running.ts';
import { sharedNamespacesOf } from './shared-namespaces.ts';
import { whileStopped } from './stopped.ts';
import type { StoppingContainer, TaskContext, Verdict } from './task-context.ts';

export interface TaskDecision extends Pick<Verdict, 'record' | 'step' | 'wakeAtMs'> {
  /** Undefined if nothing new is known, so that the last report still holds. */
  report?: TaskReport | undefined;
  /** The name of a container that the task shares with, and that the engine has to be asked about. */
  containerToFind?: string | undefined;
}

function shutDown({ task, name, container }: TaskContext, record: TaskRecord): Verdict {
  if (container && isAlive(container)) {
    const step: Step = { type: 'stop', name, container, forTask: task };
    return { record: { ...record, started: true }, reason: 'stopping', step };
  }
  const exitCode = container?.status === 'exited' ? container.exitCode : undefined;
  return { record: { ...record, outcome: record.outcome ?? { state: 'shutdown', exitCode } } };
}

/** Without the engine, only a task that is known never to have had a container can be shut down. */
function whileEngineIsDown(context: TaskContext, record: TaskRecord): Verdict {
  const { task, container, observed } = context;
  if (task.desired === 'shutdown' && observed.listed && !container && !record.started) return shutDown(context, record);
  return { record: { ...record, interrupted: record.live, up: undefined }, reason: observed.outage };
}

/** Nothing is reported until the container's state is known again, unless inspecting it keeps failing. */
function whileInFlux({ name, observed }: TaskContext, record: TaskRecord): Verdict | undefined {
  const retry = observed.retries.get(retryKey({ type: 'inspect', name }));
  return retry && { record, reason: retry.reason };
}

function whileKnown(context: TaskContext, record: TaskRecord): Verdict {
  const { task, container } = context;
  if (task.desired === 'shutdown') return shutDown(context, record);
  if (record.outcome) return { record };
  if (container && isAlive(container)) return whileAlive(context, container, record);
  return whileStopped(context, record);
}

/** Returns undefined if nothing can be said about the task yet. */
function judge(context: TaskContext, record: TaskRecord): Verdict | undefined {
  const { name, observed } = context;
  if (observed.outage !== undefined) return whileEngineIsDown(context, record);
  if (!observed.listed) return undefined;
  if (isInFlux(observed, name)) return whileInFlux(context, record);
  const verdict = whileKnown(context, record);
  return { ...verdict, record: { ...verdict.record, refusal: undefined, interrupted: false } };
}

export function decideTask(
  task: Assignment,
  observed: ObservedState,
  stopping: StoppingContainer[],
  nowMs: number,
): TaskDecision {
  const name = containerName(task);
  const container = observed.containers.get(name);
  const shared = task.desired === 'running' ? sharedNamespacesOf(task, container, observed) : undefined;
  const context = { task, name, container, shared, observed, stopping, nowMs };
  const record = { ...(observed.records.get(task.id) ?? NEW_TASK), fenced: task.fenced || undefined };
  const verdict = judge(context, record);
  if (!verdict) return { record };
  const report = reportOf(context, verdict);
  const { step, wakeAtMs } = verdict;
  const containerToFind = verdict.record.outcome ? undefined : shared?.unknownProvider;
  const begun = report.state !== 'assigned';
  return {
    record: { ...verdict.record, begun, awaits: step && subjectOf(step) },
    report,
    step,
    containerToFind,
    wakeAtMs,
  };
}
