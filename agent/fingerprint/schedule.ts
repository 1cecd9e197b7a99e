import { type Cancel, every, systemClock } from '../../shared/util/clock.ts';
import { isPattern, onSchedule } from '../../shared/util/cron-timer.ts';
import { InputError } from '../../shared/util/errors.ts';

const ALL_EVERY_MS = 60_000;
const CHEAP_EVERY_MS = 10_000;

/** Calls `tick` whenever all of the probes, or only the cheap ones, are due. It runs until it is cancelled. */
export type Schedule = (tick: (which: 'all' | 'cheap') => void) => Cancel;
type Repeat = (tick: () => void) => Cancel;

function byPattern(pattern: string): Repeat {
  if (!isPattern(pattern)) {
    throw new InputError(`--probe-schedule: "${pattern}" is not a cron schedule; write it like "*/5 * * * *"`);
  }
  // UTC has no daylight saving time, so no hour is skipped or repeated.
  return (tick) => onSchedule(pattern, tick, 'UTC');
}

/** The default schedule uses a plain timer, because the time zone tables that cron needs take 8 MiB. */
export function cronSchedule(pattern?: string): Schedule {
  const repeatAll: Repeat =
    pattern === undefined ? (tick) => every(systemClock, ALL_EVERY_MS, tick) : byPattern(pattern);
  return (tick) => {
    const cancels = [repeatAll(() => tick('all')), every(systemClock, CHEAP_EVERY_MS, () => tick('cheap'))];
    return () => {
      for (const cancel of cancels) cancel();
    };
  };
}
