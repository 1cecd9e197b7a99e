import { CronExpressionParser } from 'cron-parser';
import { InputError, messageOf } from './errors.ts';
import type { Schedule } from './model/spec.ts';

/** The first time after `afterMs` that a schedule is due. Throws InputError for one that can't be read or is never due. */
export function nextRunMs({ cron, timezone = 'UTC' }: Schedule, afterMs: number): number {
  try {
    new Intl.DateTimeFormat('en', { timeZone: timezone });
  } catch {
    throw new InputError(`"${timezone}" is not a time zone; write one like Europe/Berlin`);
  }
  try {
    if (!/^@\w+$|^(\S+\s+){4,5}\S+$/.test(cron.trim()))
      throw new Error('it needs five fields, or six with seconds first');
    // The seed fixes what `H` stands for, which would otherwise differ at each call.
    return CronExpressionParser.parse(cron.trim(), { currentDate: afterMs, tz: timezone, hashSeed: cron })
      .next()
      .getTime();
  } catch (error) {
    throw new InputError(`"${cron}" is not a schedule: ${messageOf(error)}`);
  }
}
