import { createRequire } from 'node:module';
import { InputError, messageOf } from '../util/errors.ts';
import type { Schedule } from './spec.ts';

/** The amounts by which time zones set their clocks back when daylight saving ends. */
const SET_BACKS_MS = [1_800_000, 3_600_000, 7_200_000];

function wallClockOf(timeZone: string): Intl.DateTimeFormat {
  try {
    return new Intl.DateTimeFormat('en', { timeZone, dateStyle: 'short', timeStyle: 'medium' });
  } catch {
    throw new InputError(`"${timeZone}" is not a time zone; write one like Europe/Berlin`);
  }
}

/** The first time after `afterMs` that a schedule is due. Throws InputError for one that can't be read or is never due. */
export function nextRunMs({ cron, timezone = 'UTC' }: Schedule, afterMs: number): number {
  // Loaded on first use, because most clusters have no scheduled job and shouldn't pay for the library's memory.
  const { CronExpressionParser } = createRequire(import.meta.url)('cron-parser') as typeof import('cron-parser');
  const { format } = wallClockOf(timezone);
  try {
    if (!/^@\w+$|^(\S+\s+){4,5}\S+$/.test(cron.trim()))
      throw new Error('it needs five fields, or six with seconds first');
    // The seed fixes what `H` stands for, which would otherwise differ at each call.
    const times = CronExpressionParser.parse(cron.trim(), { currentDate: afterMs, tz: timezone, hashSeed: cron });
    // In the hour that repeats when daylight saving ends, the library gives 02:30 twice. Only an hourly job should run
    // in both.
    const isRepeat = (ms: number): boolean =>
      times.fields.hour.values.length < 24 && SET_BACKS_MS.some((backMs) => format(ms - backMs) === format(ms));
    let dueMs = times.next().getTime();
    while (isRepeat(dueMs)) dueMs = times.next().getTime();
    return dueMs;
  } catch (error) {
    throw new InputError(
      `"${cron}" is not a schedule: ${messageOf(error).replace(/^Constraint error, got value (\S+) expected range/, '$1 is not in')}`,
    );
  }
}
