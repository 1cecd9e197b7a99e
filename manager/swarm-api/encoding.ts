import { createHash } from 'node:crypto';

export const NAMESPACE_LABEL = 'com.docker.stack.namespace';
/** How Go writes a time that was never set. */
export const NEVER = '0001-01-01T00:00:00Z';

const ID_LENGTH = 25;
/** Nearly the largest int64, as a number that JSON writes without rounding. */
const MAX_INT64 = 9e18;

/** A Swarm-style id for an object that Berth knows only by name. Every manager derives the same id. */
export function idOf(kind: 'service' | 'network' | 'secret' | 'config', name: string): string {
  const hash = BigInt(`0x${createHash('sha256').update(`${kind} ${name}`).digest('hex')}`);
  return hash.toString(36).slice(-ID_LENGTH);
}

export function timeOf(ms: number | undefined): string {
  return ms === undefined || Number.isNaN(ms) ? NEVER : new Date(ms).toISOString();
}

/** Go's clients refuse a whole list for one number in it that is no int64, and a proxy would then miss every service. */
export function int64(amount: number): number {
  return Math.min(Math.round(amount), MAX_INT64);
}

export function nanos(amount: number | undefined, perUnit: 1e6 | 1e9): number | undefined {
  return amount === undefined ? undefined : int64(amount * perUnit);
}
