export type Cancel = () => void;

/** The daemons' only source of time and timers, so that the simulator can supply its own. */
export interface Clock {
  /** Wall time. It can jump either way: a Raspberry Pi boots in 1970. */
  nowMs(): number;
  /** Time since an arbitrary point in this process. It never jumps, so use it for every timeout. */
  monotonicMs(): number;
  /**
   * Sets a timer. A `routine` timer of whole seconds may fire up to a second early, so that all such timers share one
   * wake-up.
   */
  after(delayMs: number, callback: () => void, kind?: 'routine'): Cancel;
}

/**
 * setTimeout fires at once when given a longer delay. Such a timer fires early instead, so its caller must check the
 * time.
 */
const MAX_TIMER_MS = 2 ** 31 - 1;

const BEAT_MS = 1000;
/** A timer may fire a little early, and the next one must not aim at the same beat. */
const EARLY_MS = 5;

export const systemClock: Clock = {
  nowMs: () => Date.now(),
  monotonicMs: () => performance.now(),
  after(delayMs, callback, kind) {
    const pastBeatMs = kind && delayMs % BEAT_MS === 0 ? ((performance.now() + EARLY_MS) % BEAT_MS) - EARLY_MS : 0;
    const timer = setTimeout(callback, Math.min(Math.max(delayMs - pastBeatMs, 0), MAX_TIMER_MS));
    return () => clearTimeout(timer);
  },
};

/** Calls `tick` at an interval, on a `routine` timer, until it is cancelled. */
export function every(clock: Clock, intervalMs: number, tick: () => void): Cancel {
  const next = (): void => {
    cancel = clock.after(intervalMs, next, 'routine');
    tick();
  };
  let cancel = clock.after(intervalMs, next, 'routine');
  return () => cancel();
}
