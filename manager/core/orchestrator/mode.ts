import type { Service } from '../state/records.ts';
import type { State } from '../state/state.ts';

/** `leave`: it keeps the spec that it has. */
export type Standing = 'fill' | 'leave' | { vacate: string };

/** What sets replicated and global services apart: which slots there are. */
export interface Mode {
  /** Every slot that may be wanted. */
  slots(state: State, service: Service): string[];
  /** `base` is one of `slots`, and `slot` is where its tasks are, which differs for a job. */
  standingOf(state: State, service: Service): (base: string, slot: string) => Standing;
}
