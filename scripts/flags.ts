import { InputError } from '../shared/errors.ts';

/** A flag's value. It may have a fraction only if `least` has one. */
export function numberOf(flag: string, text: string, least: number, most: number): number {
  const isWhole = Number.isInteger(least);
  const number = (isWhole ? /^\d+$/ : /^\d+(\.\d+)?$/).test(text) ? Number(text) : Number.NaN;
  if (number >= least && number <= most) return number;
  throw new InputError(`--${flag} takes a ${isWhole ? 'whole ' : ''}number from ${least} to ${most}, not "${text}"`);
}
