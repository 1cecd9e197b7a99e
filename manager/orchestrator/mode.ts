import type { Service } from '../state/records.ts';
import type { State } from '../state/state.ts';

/** `leave`: change nothing. */
export type Standing = 'fill' | 'leave' | { vacate: string };

/** What sets replicated and global services apart: which slots there are. */
export interface Mode {
  /** Every slot that may be wanted. */
  slots(state: State, service: Service): string[];
  standingOf(state: State, service: Service): (slot: string) => Standing;
}
