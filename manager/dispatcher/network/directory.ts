import { refile } from '../../state/network.ts';
import { Groups } from '../../state/table.ts';

/** What one node has yet to be told of the entries of a directory. Nothing stands for a removal. */
export type News<Entry> = Map<string, Entry | undefined>;

/** Who is on which cluster network. */
export interface Audience {
  everyone(): Iterable<string>;
  nodesOn(network: string): Iterable<string>;
  networksOf(nodeId: string): ReadonlyMap<string, unknown>;
}

/**
 * The services, or the endpoints, as the nodes were last told of them. A node needs an entry that shares a network with
 * one of its tasks, or that has a published port. So what a node knows follows from its networks, and is not recorded.
 */
export class Directory<Entry extends { ports: unknown[] }> {
  private readonly entries = new Map<string, Entry>();
  private readonly published = new Map<string, Entry>();
  private readonly byNetwork = new Groups<Entry>();
  private readonly networksOf: (entry: Entry) => string[];
  private readonly audience: Audience;

  constructor(audience: Audience, networksOf: (entry: Entry) => string[]) {
    this.audience = audience;
    this.networksOf = networksOf;
  }

  get(key: string): Entry | undefined {
    return this.entries.get(key);
  }

  set(key: string, after: Entry | undefined): void {
    const before = this.entries.get(key);
    if (after) this.entries.set(key, after);
    else this.entries.delete(key);
    if (after?.ports.length) this.published.set(key, after);
    else this.published.delete(key);
    refile(this.byNetwork, key, after, before ? this.networksOf(before) : [], after ? this.networksOf(after) : []);
  }

  /** The nodes that need an entry. */
  readersOf(entry: Entry | undefined): Set<string> {
    if (!entry) return new Set();
    if (entry.ports.length > 0) return new Set(this.audience.everyone());
    return new Set(this.networksOf(entry).flatMap((network) => [...this.audience.nodesOn(network)]));
  }

  /** Sets an entry, and notes that for each node that knew it or needs it now. */
  change(key: string, after: Entry | undefined, newsFor: (nodeId: string) => News<Entry> | undefined): void {
    for (const nodeId of this.readersOf(this.entries.get(key))) newsFor(nodeId)?.set(key, undefined);
    for (const nodeId of this.readersOf(after)) newsFor(nodeId)?.set(key, after);
    this.set(key, after);
  }

  /** Notes what a node gains or loses by having joined or left a network. */
  review(nodeId: string, network: string, news: News<Entry>): void {
    const own = this.audience.networksOf(nodeId);
    for (const [key, entry] of this.byNetwork.of(network)) {
      if (entry.ports.length > 0) continue;
      if (own.has(network)) news.set(key, entry);
      else if (!this.networksOf(entry).some((name) => own.has(name))) news.set(key, undefined);
    }
  }

  allFor(nodeId: string): News<Entry> {
    const networks = [...this.audience.networksOf(nodeId).keys()];
    return new Map([...this.published, ...networks.flatMap((network) => [...this.byNetwork.of(network)])]);
  }
}
