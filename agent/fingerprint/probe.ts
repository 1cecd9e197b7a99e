import type { Fingerprint } from '../../shared/model/node.ts';

/** Tells the user of something amiss. It is logged once, however many runs in a row repeat it. */
export type Warn = (message: string) => void;

/** Finds some of the facts of a host. None may differ between two runs on an unchanged host. */
export interface Probe {
  /** Its facts, as prefixes of their paths. They are unknown until it answers, and while it fails or hangs. */
  covers: string[];
  /** It runs every few seconds, and not only on the schedule. */
  isCheap?: boolean;
  /** What it leaves out is absent, so a probe that can't tell must throw. */
  find(warn: Warn): Promise<Fingerprint>;
}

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

export function sortedSet(names: Iterable<string>): string[] {
  return [...new Set(names)].sort();
}
