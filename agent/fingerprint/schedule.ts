import type { Cancel } from '../../shared/clock.ts';
import { InputError } from '../../shared/errors.ts';
import { isPattern, onSchedule } from '../../shared/host/timetable.ts';

const ALL_EVERY_MS = 60_000;
const CHEAP_EVERY_MS = 10_000;

/** Calls `tick` until it is cancelled. */
export type Schedule = (tick: (which: 'all' | 'cheap') => void) => Cancel;
type Repeat = (tick: () => void) => Cancel;

function every(intervalMs: number): Repeat {
  return (tick) => {
    const timer = setInterval(tick, intervalMs);
    return () => clearInterval(timer);
  };
}

function byPattern(pattern: string): Repeat {
  if (!isPattern(pattern)) {
    throw new InputError(`--probe-schedule: "${pattern}" is not a cron schedule; write it like "*/5 * * * *"`);
  }
  // In UTC no hour is skipped or repeated.
  return (tick) => onSchedule(pattern, tick, 'UTC');
}

/** The default needs no calendar, whose tables would take 8 MiB. */
export function cronSchedule(pattern?: string): Schedule {
  const repeatAll = pattern === undefined ? every(ALL_EVERY_MS) : byPattern(pattern);
  return (tick) => {
    const cancels = [repeatAll(() => tick('all')), every(CHEAP_EVERY_MS)(() => tick('cheap'))];
    return () => {
      for (const cancel of cancels) cancel();
    };
  };
}
