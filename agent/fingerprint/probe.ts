import type { Fingerprint } from '../../shared/model/node.ts';

/** Finds some of the facts of a host. What it leaves out, or fails to find, is unknown. */
export type Probe = () => Promise<Fingerprint>;

/** `6.1.0` of `6.1.0-18-arm64`. */
export function numbersOf(version: string | undefined): string | undefined {
  return /\d+(\.\d+)*/.exec(version ?? '')?.[0];
}

/** Leaves out what is empty, and cuts what would make the manager refuse the whole message. */
export function knownFacts(facts: Record<string, string | undefined>): Record<string, string> {
  return Object.fromEntries(Object.entries(facts).flatMap(([key, value]) => (value ? [[cut(key), cut(value)]] : [])));
}

export function cut(fact: string): string {
  return fact.slice(0, 8192);
}
