import { refile } from '../../core/state/network.ts';
import { Groups } from '../../core/state/table.ts';
import type { News } from './deltas.ts';
import { Sums } from './sums.ts';

/** In place of its networks, for an entry with a published port. No network has this name. */
const EVERYONE = '*';

/** Who is on which cluster network. */
export interface Audience {
  everyone(): Iterable<string>;
  nodesOn(network: string): Iterable<string>;
  networksOf(nodeId: string): ReadonlyMap<string, unknown>;
}

/**
 * The services, or the endpoints, as the nodes are told of them. A node needs an entry that shares a network with one
 * of its tasks, or that has a published port. So what a node knows follows from its networks, and is not recorded.
 */
export class Directory<Entry extends { ports: unknown[] }> {
  private readonly entries = new Map<string, Entry>();
  private readonly byTopic = new Groups<Entry>();
  private readonly sums = new Sums();
  private readonly audience: Audience;
  private readonly networksOf: (entry: Entry) => string[];
  private readonly post: (news: News<Entry>, nodeIds: Iterable<string>) => void;

  constructor(audience: Audience, networksOf: (entry: Entry) => string[], post: Directory<Entry>['post']) {
    this.audience = audience;
    this.networksOf = networksOf;
    this.post = post;
  }

  get(key: string): Entry | undefined {
    return this.entries.get(key);
  }

  /** Tells nobody. */
  set(key: string, after: Entry | undefined): void {
    const before = this.entries.get(key);
    const [from, to] = [this.topicsOf(before), this.topicsOf(after)];
    if (before) this.sums.count(before, from, -1);
    if (after) this.sums.count(after, to, 1);
    if (after) this.entries.set(key, after);
    else this.entries.delete(key);
    refile(this.byTopic, key, after, from, to);
  }

  /** The nodes that need any of these. */
  readersOf(entries: Entry[]): Set<string> {
    return this.readersOfTopics(new Set(entries.flatMap((entry) => this.topicsOf(entry))));
  }

  /** Sets entries, and tells the nodes that knew one or need it now. */
  change(changes: News<Entry>): void {
    type Piles = Map<string, { topics: string[]; news: News<Entry> }>;
    const [gone, come]: [Piles, Piles] = [new Map(), new Map()];
    const pile = (piles: Piles, topics: string[], key: string, entry?: Entry): void => {
      const own = piles.get(topics.join()) ?? { topics, news: new Map() };
      piles.set(topics.join(), own);
      own.news.set(key, entry);
    };
    for (const [key, after] of changes) {
      const [from, to] = [this.topicsOf(this.entries.get(key)), this.topicsOf(after)];
      if (from.some((topic) => !to.includes(topic))) pile(gone, from, key);
      if (after) pile(come, to, key, after);
      this.set(key, after);
    }
    for (const { topics, news } of [...gone.values(), ...come.values()]) this.post(news, this.readersOfTopics(topics));
  }

  /** Tells nodes what they gain by having joined a network. */
  joined(network: string, nodeIds: string[]): void {
    this.post(new Map(this.byTopic.of(network)), nodeIds);
  }

  /** Tells nodes what they lose by having left one. They keep what is on another of theirs too. */
  left(network: string, nodeIds: string[]): void {
    const alike = new Map<string, string[]>();
    for (const nodeId of nodeIds) {
      const networks = this.topicsFor(nodeId).join();
      if (!alike.get(networks)?.push(nodeId)) alike.set(networks, [nodeId]);
    }
    for (const group of alike.values()) {
      const own = this.audience.networksOf(group[0] ?? '');
      const lost = [...this.byTopic.of(network)].filter(([, entry]) => !this.networksOf(entry).some((n) => own.has(n)));
      this.post(new Map(lost.map(([key]) => [key, undefined])), group);
    }
  }

  allFor(nodeId: string): Entry[] {
    return [...new Set(this.topicsFor(nodeId).flatMap((topic) => [...this.byTopic.of(topic).values()]))];
  }

  /** The same whenever `allFor` is, under whichever manager. */
  sumsFor(nodeId: string): number[] {
    return this.topicsFor(nodeId).map((topic) => this.sums.of(topic));
  }

  private topicsOf(entry: Entry | undefined): string[] {
    if (!entry) return [];
    return entry.ports.length > 0 ? [EVERYONE] : this.networksOf(entry);
  }

  private topicsFor(nodeId: string): string[] {
    return [EVERYONE, ...[...this.audience.networksOf(nodeId).keys()].sort()];
  }

  private readersOfTopics(topics: Iterable<string>): Set<string> {
    const { audience } = this;
    return new Set(
      [...topics].flatMap((topic) => [...(topic === EVERYONE ? audience.everyone() : audience.nodesOn(topic))]),
    );
  }
}
