import type { Service } from '../state/records.ts';
import type { State } from '../state/state.ts';

/**
 * What should become of a slot.
 * - `fill`: it should have a task of the service's spec.
 * - `freeze`: it keeps a task, of the spec that it runs now.
 * - `vacate`: its tasks are stopped, for that reason.
 */
export type SlotIntent = 'fill' | 'freeze' | { vacate: string };

/** What sets replicated and global services apart: which slots they have. */
export interface Mode {
  /** Every slot that may be wanted. */
  slots(state: State, service: Service): string[];
  /** `base` is one of `slots`. `slot` is the name that its tasks have, which for a job includes the run. */
  standingOf(state: State, service: Service): (base: string, slot: string) => SlotIntent;
}
