export type Cancel = () => void;

/** All that the daemons know of time, so that a simulator can supply its own. */
export interface Clock {
  /** Wall time. It can jump either way: a Raspberry Pi boots in 1970. */
  nowMs(): number;
  /** Time since some point in this process. Use it for every timeout. */
  monotonicMs(): number;
  after(delayMs: number, callback: () => void): Cancel;
}

/** setTimeout fires at once when given more than this. Callers are woken early instead, and look at the time. */
const MAX_TIMER_MS = 2 ** 31 - 1;

export const systemClock: Clock = {
  nowMs: () => Date.now(),
  monotonicMs: () => performance.now(),
  after(delayMs, callback) {
    const timer = setTimeout(callback, Math.min(Math.max(delayMs, 0), MAX_TIMER_MS));
    return () => clearTimeout(timer);
  },
};
