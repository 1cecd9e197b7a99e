import { hash } from 'node:crypto';
import { groupBy, MultiMap } from '../../core/state/table.ts';
import type { EntryChanges } from './deltas.ts';

/** The topic of the entries that have a published port, which every node needs. No network can have this name. */
const EVERYONE = '*';

/** Which nodes are on which cluster networks. */
export interface Membership {
  everyone(): Iterable<string>;
  nodesOn(network: string): Iterable<string>;
  networksOf(nodeId: string): ReadonlyMap<string, unknown>;
}

/**
 * The services or the endpoints that nodes are told of. A node needs an entry that has a published port, or that shares
 * a network with one of the node's tasks. So what a node knows follows from its networks, and need not be recorded. An
 * entry's topics are its networks, or `EVERYONE`.
 */
export class Directory<Entry extends { ports: unknown[] }> {
  private readonly entries = new Map<string, Entry>();
  private readonly byTopic = new MultiMap<Entry>();
  private readonly checksums = new Checksums();
  private readonly membership: Membership;
  private readonly networksOf: (entry: Entry) => string[];
  private readonly post: (changes: EntryChanges<Entry>, nodeIds: Iterable<string>) => void;

  constructor(membership: Membership, networksOf: (entry: Entry) => string[], post: Directory<Entry>['post']) {
    this.membership = membership;
    this.networksOf = networksOf;
    this.post = post;
  }

  get(key: string): Entry | undefined {
    return this.entries.get(key);
  }

  /** Sets an entry without telling any node. */
  set(key: string, after: Entry | undefined): void {
    const before = this.entries.get(key);
    const [from, to] = [this.topicsOf(before), this.topicsOf(after)];
    if (before) this.checksums.count(before, from, -1);
    if (after) this.checksums.count(after, to, 1);
    if (after) this.entries.set(key, after);
    else this.entries.delete(key);
    this.byTopic.moveAll(key, after, from, to);
  }

  /** The nodes that need any of these entries. */
  subscribersOf(entries: Entry[]): Set<string> {
    return this.subscribersOfTopics(new Set(entries.flatMap((entry) => this.topicsOf(entry))));
  }

  /** Sets entries, and tells the nodes that knew an entry or need it now. */
  change(changes: EntryChanges<Entry>): void {
    // Entries with the same topics go to the same nodes, so they are posted as one delta.
    type Batches = Map<string, { topics: string[]; changes: EntryChanges<Entry> }>;
    const removals: Batches = new Map();
    const additions: Batches = new Map();
    const addTo = (batches: Batches, topics: string[], key: string, entry?: Entry): void => {
      const batch = batches.get(topics.join()) ?? { topics, changes: new Map() };
      batches.set(topics.join(), batch);
      batch.changes.set(key, entry);
    };
    for (const [key, after] of changes) {
      const [from, to] = [this.topicsOf(this.entries.get(key)), this.topicsOf(after)];
      if (from.some((topic) => !to.includes(topic))) addTo(removals, from, key);
      if (after) addTo(additions, to, key, after);
      this.set(key, after);
    }
    for (const batch of [...removals.values(), ...additions.values()])
      this.post(batch.changes, this.subscribersOfTopics(batch.topics));
  }

  /** Sends a network's entries to nodes that have joined it. */
  joined(network: string, nodeIds: string[]): void {
    this.post(new Map(this.byTopic.of(network)), nodeIds);
  }

  /**
   * Withdraws a network's entries from nodes that have left it, except entries that are on another of their networks.
   */
  left(network: string, nodeIds: string[]): void {
    for (const group of groupBy(nodeIds, (nodeId) => this.topicsFor(nodeId).join()).values()) {
      const own = this.membership.networksOf(group[0] ?? '');
      const lost = [...this.byTopic.of(network)].filter(([, entry]) => !this.networksOf(entry).some((n) => own.has(n)));
      this.post(new Map(lost.map(([key]) => [key, undefined])), group);
    }
  }

  /** Every entry that a node needs. */
  allFor(nodeId: string): Entry[] {
    return [...new Set(this.topicsFor(nodeId).flatMap((topic) => [...this.byTopic.of(topic).values()]))];
  }

  /** Checksums of what `allFor` returns. Any manager gets the same checksums for the same entries. */
  checksumsFor(nodeId: string): number[] {
    return this.topicsFor(nodeId).map((topic) => this.checksums.of(topic));
  }

  private topicsOf(entry: Entry | undefined): string[] {
    if (!entry) return [];
    return entry.ports.length > 0 ? [EVERYONE] : this.networksOf(entry);
  }

  private topicsFor(nodeId: string): string[] {
    return [EVERYONE, ...[...this.membership.networksOf(nodeId).keys()].sort()];
  }

  private subscribersOfTopics(topics: Iterable<string>): Set<string> {
    const { membership } = this;
    return new Set(
      [...topics].flatMap((topic) => [...(topic === EVERYONE ? membership.everyone() : membership.nodesOn(topic))]),
    );
  }
}

const HEX_DIGITS = 12;
const MODULUS = 16 ** HEX_DIGITS;

/**
 * Keeps a checksum for each of several sets. It is the sum of the entries' hashes, so a change needs no pass over the
 * set.
 */
export class Checksums {
  private readonly checksums = new Map<string, number>();

  of(set: string): number {
    return this.checksums.get(set) ?? 0;
  }

  /** Adds an entry to these sets (1), or removes it from them (-1). */
  count(entry: object, sets: string[], step: 1 | -1): void {
    const own = Number.parseInt(hash('sha256', JSON.stringify(entry)).slice(0, HEX_DIGITS), 16);
    for (const set of sets) {
      const sum = (this.of(set) + step * own + MODULUS) % MODULUS;
      if (sum === 0) this.checksums.delete(set);
      else this.checksums.set(set, sum);
    }
  }
}
