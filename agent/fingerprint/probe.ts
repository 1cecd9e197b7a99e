import type { Fingerprint } from '../../shared/model/node.ts';

/** Tells the user about a problem. The message is logged once, however many consecutive runs repeat it. */
export type Warn = (message: string) => void;

/** Finds some of a host's facts. On an unchanged host, every run must give the same result. */
export interface Probe {
  /** The path prefixes of the probe's facts. These facts are unknown until it answers, and while it fails or hangs. */
  covers: string[];
  /** A cheap probe runs every few seconds, as well as on the probe schedule. */
  isCheap?: boolean;
  /** A fact that is left out counts as absent from the host, so a probe that can't tell must throw. */
  find(warn: Warn): Promise<Fingerprint>;
}

/** Extracts the version number: `6.1.0` from `6.1.0-18-arm64`. */
export function numbersOf(version: string | undefined): string | undefined {
  return /\d+(\.\d+)*/.exec(version ?? '')?.[0];
}

/** Drops empty facts, and truncates any that are long enough to make the manager refuse the whole message. */
export function knownFacts(facts: Record<string, string | undefined>): Record<string, string> {
  return Object.fromEntries(
    Object.entries(facts).flatMap(([key, value]) => (value ? [[truncate(key), truncate(value)]] : [])),
  );
}

export function truncate(fact: string): string {
  return fact.slice(0, 8192);
}

export function sortedSet(names: Iterable<string>): string[] {
  return [...new Set(names)].sort();
}
