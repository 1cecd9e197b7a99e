import { schedule, validate } from 'node-cron';
import type { Cancel } from '../../shared/clock.ts';
import { InputError } from '../../shared/errors.ts';

const EVERY_MINUTE = '* * * * *';
const EVERY_TEN_SECONDS = '*/10 * * * * *';

/** Calls `tick` until it is cancelled. */
export type Schedule = (tick: (which: 'all' | 'cheap') => void) => Cancel;

export function cronSchedule(pattern: string = EVERY_MINUTE): Schedule {
  if (!validate(pattern)) {
    throw new InputError(`--probe-schedule: "${pattern}" is not a cron schedule; write it like "*/5 * * * *"`);
  }
  return (tick) => {
    // In UTC no hour is skipped or repeated. A late run is as good as a punctual one.
    const options = { timezone: 'UTC', suppressMissedWarning: true, missedExecutionTolerance: 9000 };
    const tasks = [
      schedule(pattern, () => tick('all'), options),
      schedule(EVERY_TEN_SECONDS, () => tick('cheap'), options),
    ];
    return () => {
      for (const task of tasks) void task.destroy();
    };
  };
}
