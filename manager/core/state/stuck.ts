import type { Change, Kind, Service } from './records.ts';
import type { State } from './state.ts';

// Names the parts of a decision that can be skipped when they throw. `quarantine.ts` finds the ones that do.

/**
 * A part of a decision that can be skipped by itself.
 * - `hooks KIND/KEY` runs the change hooks for one record. A task counts as its service.
 * - `decide service/NAME` makes and places a service's tasks.
 * - `decide node/ID` evicts the tasks that no longer fit a node.
 */
export type Step = `${'hooks' | 'decide'} ${Kind}/${string}`;

/** A step that threw. Decisions skip it until it is retried. */
export interface StuckStep {
  cause: string;
  /** The record of the step's service when the step threw. A newer record may have fixed the fault. */
  service: Service | undefined;
}

/** The step that runs the change hooks for a change. */
export function hookStepOf(change: Change): Step {
  const task = change.kind === 'task' ? (change.after ?? change.before) : undefined;
  return task ? `hooks service/${task.spec.service}` : `hooks ${change.kind}/${change.key}`;
}

/** The record that a step is about. */
export function subjectOf(step: Step): { kind: Kind; key: string } {
  const slash = step.indexOf('/');
  return { kind: step.slice(step.indexOf(' ') + 1, slash) as Kind, key: step.slice(slash + 1) };
}

export function serviceOf(state: State, step: Step): Service | undefined {
  const { kind, key } = subjectOf(step);
  return kind === 'service' ? state.services.get(key) : undefined;
}

/** Whether a step threw, and its service has not changed since. */
export function isStuckStep(state: State, step: Step): boolean {
  const stuck = state.stuck.get(step);
  return stuck !== undefined && stuck.service === serviceOf(state, step);
}

/** Why nothing is being decided for a service, or undefined if it isn't stuck. */
export function stuckReason(state: State, service: string): string | undefined {
  const stuck = state.stuck.get(`decide service/${service}`);
  return stuck && `stuck on an error in the manager, so its tasks are left as they are: ${stuck.cause}`;
}
