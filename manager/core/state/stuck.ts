import type { Change, Kind, Service } from './records.ts';
import type { State } from './state.ts';

/**
 * A part of deciding that can be left out alone. `follow KIND/KEY` runs the change hooks for one record, a service's tasks
 * counting as the service. `decide service/NAME` makes and places its tasks, and `decide node/ID` evicts those that don't fit.
 */
export type Step = `${'follow' | 'decide'} ${Kind}/${string}`;

/** A step that threw, and that decisions leave out until it is tried again. */
export interface StuckStep {
  cause: string;
  /** The record of the step's service at that time. A new one may have mended the fault. */
  service: Service | undefined;
}

export function followStepOf(change: Change): Step {
  const task = change.kind === 'task' ? (change.after ?? change.before) : undefined;
  return task ? `follow service/${task.spec.service}` : `follow ${change.kind}/${change.key}`;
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

export function isStuckStep(state: State, step: Step): boolean {
  const stuck = state.stuck.get(step);
  return stuck !== undefined && stuck.service === serviceOf(state, step);
}

/** Why nothing is being decided for a service, if that is so. */
export function stuckReason(state: State, service: string): string | undefined {
  const stuck = state.stuck.get(`decide service/${service}`);
  return stuck && `stuck on an error in the manager, so its tasks are left as they are: ${stuck.cause}`;
}
