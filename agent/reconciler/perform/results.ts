// Writes the start and the result of each step into the observed state, for the next decision to see.
import { backOffMs } from '../../../shared/util/back-off.ts';
import { type EngineError, networksOf } from '../../docker/engine.ts';
import { afterStart } from '../decide/restart.ts';
import type { ObservedState } from '../observed-state.ts';
import { retryKey, STEP_TYPES, type Step, subjectOf } from '../steps.ts';
import type { TaskRecord } from '../task-record.ts';
import type { StepResult } from './perform.ts';

const FIRST_RETRY_MS = 250;
const MAX_RETRY_MS = 30_000;
/** A start that a data guard holds back is retried sooner: the service is down, and a user is fixing the cause. */
const MAX_HELD_RETRY_MS = 3000;

/** Changes the record of each task that was waiting for this step. Other replicas are not affected by its result. */
function updateWaitingTasks(observed: ObservedState, step: Step, change: (record: TaskRecord) => TaskRecord): void {
  const awaited = subjectOf(step);
  for (const [id, record] of observed.records) {
    if ('task' in step ? id === step.task.id : record.awaits === awaited) observed.records.set(id, change(record));
  }
}

/** Marks the step's subject as busy. */
export function recordStart(observed: ObservedState, step: Step): void {
  observed.busy.set(subjectOf(step), step);
  if (step.type === 'inspect') observed.stale.delete(step.name);
  if (step.type === 'find-shared-container') observed.sharedContainers.set(step.name, 'asked');
}

/** Writes what a successful step learnt into the observed state. */
export function recordSuccess(observed: ObservedState, step: Step, result: StepResult): void {
  const { container, network, hasImage, sharedContainer, hookFailure } = result;
  observed.busy.delete(subjectOf(step));
  observed.retries.delete(retryKey(step));
  switch (step.type) {
    case 'inspect':
    case 'create':
    case 'remove':
      if (container) observed.containers.set(step.name, container);
      else observed.containers.delete(step.name);
      return;
    case 'start':
      updateWaitingTasks(observed, step, (record) => ({ ...afterStart(record), rejoin: false }));
      observed.stale.add(step.name);
      return;
    case 'post-start':
      updateWaitingTasks(observed, step, (record) => ({ ...record, hooked: step.container.startedAt, hookFailure }));
      return;
    case 'stop':
      observed.stale.add(step.name);
      return;
    case 'find-shared-container':
      // If the entry is gone, the container changed while the request was in flight, and the answer is out of date.
      if (observed.sharedContainers.has(step.name))
        observed.sharedContainers.set(step.name, sharedContainer ?? 'absent');
      return;
    case 'find-image':
    case 'pull':
      updateWaitingTasks(observed, step, (record) => ({ ...record, image: hasImage ? 'present' : 'missing' }));
      return;
    case 'ensure-network':
    case 'remove-network':
      if (network) observed.networks.set(step.name, network);
      else observed.networks.delete(step.name);
      return;
  }
}

/** Passes a refusal on to the tasks that needed the step. Any other failure is retried with back-off. */
export function recordFailure(
  observed: ObservedState,
  step: Step,
  { kind, message }: EngineError,
  nowMs: number,
): void {
  observed.busy.delete(subjectOf(step));
  const about = STEP_TYPES[step.type].kind;
  if (about === 'container') observed.stale.add(step.name);
  if (about === 'shared-container') observed.sharedContainers.delete(step.name);
  const servesTasks = 'task' in step || about === 'image' || step.type === 'ensure-network';
  if (kind === 'refused' && servesTasks) {
    // Look for the image again before the next pull: the user may have loaded it by hand.
    const image = (record: TaskRecord): TaskRecord['image'] => (about === 'image' ? undefined : record.image);
    updateWaitingTasks(observed, step, (record) => ({ ...record, refusal: message, image: image(record) }));
    observed.retries.delete(retryKey(step));
    return;
  }
  if (kind === 'image-gone') updateWaitingTasks(observed, step, (record) => ({ ...record, image: undefined }));
  if (kind === 'network-gone' && 'task' in step) {
    for (const { name } of networksOf(step.task)) observed.networks.delete(name);
    updateWaitingTasks(observed, step, (record) => ({ ...record, rejoin: true }));
  }
  // Drop old retries that no decision has asked for again, or they would pile up.
  for (const [key, { atMs }] of observed.retries) if (nowMs > atMs + 10 * MAX_RETRY_MS) observed.retries.delete(key);
  const failures = observed.retries.get(retryKey(step))?.failures ?? 0;
  const atMs = nowMs + backOffMs(failures, FIRST_RETRY_MS, kind === 'held' ? MAX_HELD_RETRY_MS : MAX_RETRY_MS);
  observed.retries.set(retryKey(step), { failures: failures + 1, atMs, reason: message });
}
