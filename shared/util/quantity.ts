import { InputError } from './errors.ts';

const BYTE_UNITS = ['B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB'];

export function formatBytes(bytes: number): string {
  const power = Math.min(BYTE_UNITS.length - 1, Math.floor(Math.log2(Math.max(1, Math.abs(bytes))) / 10));
  return `${Number((bytes / 1024 ** power).toFixed(2))} ${BYTE_UNITS[power]}`;
}

export interface Quantity {
  /** In the dimension's base unit. */
  amount: number;
  dimension: 'number' | 'B' | 'B/s' | 'Hz' | 'W';
}

const AMOUNT_AND_UNIT = /^([-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?) *(?:([kmgtpe]i?)?(b|b\/s|hz|w))?$/i;
const DIMENSIONS: Record<string, Quantity['dimension']> = { b: 'B', 'b/s': 'B/s', hz: 'Hz', w: 'W' };

/** Reads a number, alone or with a decimal or binary unit. Case matters only to tell `mW` from `MW`. */
export function parseQuantity(text: string): Quantity | undefined {
  const [, digits, prefix = '', unit = ''] = AMOUNT_AND_UNIT.exec(text.trim()) ?? [];
  const dimension = DIMENSIONS[unit.toLowerCase()] ?? 'number';
  const power = prefix === 'm' && dimension === 'W' ? -1 : ' kmgtpe'.indexOf(prefix.charAt(0).toLowerCase());
  const binary = prefix.length === 2;
  // A decimal shift, not a product: in floating point 1.1 * 1000 is not 1100.
  const [mantissa, exponent] = Number(digits).toExponential().split('e');
  const amount = binary ? Number(digits) * 1024 ** power : Number(`${mantissa}e${Number(exponent) + 3 * power}`);
  return Number.isFinite(amount) ? { amount, dimension } : undefined;
}

/** Reads a size as hosts print it: `24564MiB`, `1320.5 MB`. A bare number is bytes. */
export function parseBytes(text: string): number | undefined {
  const quantity = parseQuantity(text);
  if (!quantity || quantity.amount < 0 || !['B', 'number'].includes(quantity.dimension)) return undefined;
  return Math.round(quantity.amount);
}

const UNIT_MS: Record<string, number> = { ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };
const DURATION_PARTS = /(\d+(?:\.\d+)?)(ms|s|m|h|d)/gy;

/** Reads a duration given to a flag: `90s`, `1h30m`, `7d`. A bare number is seconds. */
export function parseDurationMs(text: string): number {
  const textMatching = /^\d+(\.\d+)?$/.test(text) ? `${text}s` : text;
  const parts = [...textMatching.matchAll(DURATION_PARTS)];
  const ms = Math.round(parts.reduce((sum, [, amount, unit = '']) => sum + Number(amount) * (UNIT_MS[unit] ?? 0), 0));
  if (parts.length === 0 || parts.map(([whole]) => whole).join('') !== textMatching || !Number.isSafeInteger(ms)) {
    throw new InputError(`"${text}" is not a duration; write it like 30s, 5m, 1h30m or 7d`);
  }
  return ms;
}

/** The duration in its largest unit, to one decimal. */
export function formatDuration(ms: number): string {
  const [unit, size] = Object.entries(UNIT_MS).findLast(([, unitMs]) => ms >= unitMs) ?? ['ms', 1];
  return `${Number((ms / size).toFixed(1))}${unit}`;
}

export function plural(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? '' : 's'}`;
}
