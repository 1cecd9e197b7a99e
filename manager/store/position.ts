import { CLUSTER_KEY, readCluster } from './codec.ts';
import type { Write } from './store.ts';

/**
 * How far a store has got: its epoch, and the number of its latest event. A position never goes back, unless the store
 * is restored.
 */
export interface Position {
  epoch: number;
  sequence: number;
}

export const START: Position = { epoch: 0, sequence: 0 };
export const EVENTS = 'event/';

export function isBefore(a: Position, b: Position): boolean {
  return (a.epoch - b.epoch || a.sequence - b.sequence) < 0;
}

/** The position of a store once these writes have been applied to it. */
export function positionAfter({ epoch, sequence }: Position, writes: Iterable<Write>): Position {
  for (const { key, value } of writes) {
    if (value === undefined) continue;
    if (key === CLUSTER_KEY) epoch = readCluster(value).epoch;
    if (key.startsWith(EVENTS)) sequence = Math.max(sequence, Number(key.slice(EVENTS.length)) || 0);
  }
  return { epoch, sequence };
}
