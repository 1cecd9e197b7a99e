import { getHeapStatistics, setFlagsFromString } from 'node:v8';
import { type Cancel, every, systemClock } from '../../shared/clock.ts';

// V8's defaults trade memory for speed, which a daemon needs only in a large cluster. The flags are set from inside, so
// that they hold however the program was started. V8 reads these ones anew each time that it decides.

/** `berth up` counts as a manager. */
export type Role = 'manager' | 'agent';
type Flags = Record<'small' | 'large', string>;

/** A manager of a few nodes has about half of this. */
const LARGE_HEAP_BYTES = 48 * 1024 ** 2;
const LOOK_EVERY_MS = 1000;

/**
 * Left alone, the space for new objects grows to 32 MiB or more in the first busy second, and a large heap may
 * grow fourfold between two collections.
 */
const COLLECTOR: Flags = {
  small: '--semi-space-growth-factor=1 --optimize-for-size --heap-growing-percent=0',
  large: '--semi-space-growth-factor=2 --no-optimize-for-size --heap-growing-percent=100',
};

/** Its code and scratch space take 5 MiB. Maglev, the lesser optimiser, is on by default only in newer versions of Node. */
const OPTIMISER: Flags = { small: '--no-turbofan --no-maglev', large: '--turbofan' };

/** A manager keeps the optimiser, since one small request can have it decide on thousands of tasks. */
export function spareMemory(role: Role): Cancel {
  const settings = role === 'agent' ? [COLLECTOR, OPTIMISER] : [COLLECTOR];
  let size: keyof Flags | undefined;
  const look = (): void => {
    const now = getHeapStatistics().used_heap_size < LARGE_HEAP_BYTES ? 'small' : 'large';
    if (now !== size) for (const flags of settings) setFlagsFromString(flags[now]);
    size = now;
  };
  look();
  return every(systemClock, LOOK_EVERY_MS, look);
}
