import { createRequire } from 'node:module';
import type { Cancel } from './clock.ts';

/** The longest timer that is set, so that a change of the system clock is noticed within this time. */
const MAX_TIMER_MS = 60_000;

/** Loads node-cron on first use, because most daemons are given no pattern. */
function library(): typeof import('node-cron') {
  return createRequire(import.meta.url)('node-cron');
}

export function isPattern(text: string): boolean {
  return library().validate(text);
}

/**
 * Calls `tick` on a cron pattern, and only once for any number of missed times. node-cron's own runner steps through
 * every missed time, which blocks the process for hours when the clock jumps from 1970, and it stops for good when the
 * clock is set back.
 */
export function onSchedule(pattern: string, tick: () => void, timezone?: string): Cancel {
  const times = library().createTask(pattern, () => undefined, { timezone });
  let dueMs = Infinity;
  let timer: NodeJS.Timeout;
  const check = (): void => {
    const isDue = Date.now() >= dueMs;
    const nextMs = times.getNextRuns(1)[0]?.getTime() ?? Infinity;
    dueMs = isDue ? nextMs : Math.min(dueMs, nextMs);
    timer = setTimeout(check, Math.max(1, Math.min(dueMs - Date.now(), MAX_TIMER_MS)));
    if (isDue) tick();
  };
  check();
  return () => {
    clearTimeout(timer);
    void times.destroy();
  };
}
