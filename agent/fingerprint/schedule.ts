import { validate } from 'node-cron';
import type { Cancel } from '../../shared/clock.ts';
import { InputError } from '../../shared/errors.ts';
import { onSchedule } from '../../shared/host/timetable.ts';

const EVERY_MINUTE = '* * * * *';
const EVERY_TEN_SECONDS = '*/10 * * * * *';

/** Calls `tick` until it is cancelled. */
export type Schedule = (tick: (which: 'all' | 'cheap') => void) => Cancel;

export function cronSchedule(pattern: string = EVERY_MINUTE): Schedule {
  if (!validate(pattern)) {
    throw new InputError(`--probe-schedule: "${pattern}" is not a cron schedule; write it like "*/5 * * * *"`);
  }
  return (tick) => {
    // In UTC no hour is skipped or repeated.
    const cancels = [
      onSchedule(pattern, () => tick('all'), 'UTC'),
      onSchedule(EVERY_TEN_SECONDS, () => tick('cheap'), 'UTC'),
    ];
    return () => {
      for (const cancel of cancels) cancel();
    };
  };
}
