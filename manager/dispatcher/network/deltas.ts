import type { Endpoint, NetworkMessage, NetworkService, Peer } from '../../../shared/protocol/network.ts';
import type { Cancel, Clock } from '../../../shared/util/clock.ts';

/**
 * After a send to many nodes, the next waits this long for each of them, so that a burst of changes takes few messages.
 */
export const PAUSE_MS_PER_NODE = 0.4;
/**
 * The same pause while only peers have changed. It is longer, or a new cluster's manager would have no time for joins.
 */
const PEERS_PAUSE_MS_PER_NODE = 2;
/** A send to this many nodes or fewer causes no pause. */
export const FEW_NODES = 50;

/** Changes to entries, by key. `undefined` means that the entry was removed. */
export type EntryChanges<Entry> = Map<string, Entry | undefined>;

/** One change to the network. All the nodes that need it share the same object. */
export interface NetworkDelta {
  peers?: EntryChanges<Peer>;
  services?: EntryChanges<NetworkService>;
  endpoints?: EntryChanges<Endpoint>;
  hasSettings?: boolean;
}

export type Lists = Pick<NetworkMessage, 'peers' | 'services' | 'endpoints' | 'removed'>;

/**
 * A linked list of the deltas that a node has yet to get. Nodes that are owed the same deltas share one list, so it is
 * merged and encoded only once for them all.
 */
interface Backlog {
  latest: NetworkDelta;
  earlier: Backlog | undefined;
  merged?: { lists: Lists; hasSettings: boolean };
}

/** Applies changes in order, and returns the entries that are left and the keys that were removed. */
function split<Entry>(changeSets: (EntryChanges<Entry> | undefined)[]): [present: Entry[], absent: string[]] {
  const all: EntryChanges<Entry> = new Map();
  for (const changes of changeSets) for (const [key, entry] of changes ?? []) all.set(key, entry);
  const [present, absent]: [Entry[], string[]] = [[], []];
  for (const [key, entry] of all) {
    if (entry) present.push(entry);
    else absent.push(key);
  }
  return [present, absent];
}

function merge(backlog: Backlog): Required<Backlog>['merged'] {
  const deltas: NetworkDelta[] = [];
  for (let at: Backlog | undefined = backlog; at; at = at.earlier) deltas.push(at.latest);
  deltas.reverse();
  const [peers, gonePeers] = split(deltas.map((delta) => delta.peers));
  const [services, goneServices] = split(deltas.map((delta) => delta.services));
  const [endpoints, goneEndpoints] = split(deltas.map((delta) => delta.endpoints));
  const removed = { peers: gonePeers, services: goneServices, endpoints: goneEndpoints };
  return { lists: { peers, services, endpoints, removed }, hasSettings: deltas.some((one) => one.hasSettings) };
}

/**
 * Queues network deltas for the nodes, and sends each node's as one message. The cost grows with the deltas times the
 * nodes, and never with the entries times the nodes.
 */
export class DeltaQueue {
  private readonly clock: Clock;
  private readonly deliver: (nodeId: string, lists: Lists, hasSettings: boolean) => void;
  private readonly backlogs = new Map<string, Backlog>();
  /** When the last send to many nodes was, and to how many. */
  private latest = { atMs: 0, nodes: 0 };
  private pauseMsPerNode = PEERS_PAUSE_MS_PER_NODE;
  private cancelPause: Cancel | undefined;

  constructor(clock: Clock, deliver: DeltaQueue['deliver']) {
    this.clock = clock;
    this.deliver = deliver;
  }

  /** Queues a delta for these nodes. */
  post(latest: NetworkDelta, nodeIds: Iterable<string>): void {
    if (!latest.peers) this.pauseMsPerNode = PAUSE_MS_PER_NODE;
    const longer = new Map<Backlog | undefined, Backlog>();
    for (const nodeId of nodeIds) {
      const earlier = this.backlogs.get(nodeId);
      const backlog = longer.get(earlier) ?? { latest, earlier };
      longer.set(earlier, backlog);
      this.backlogs.set(nodeId, backlog);
    }
  }

  discard(nodeId: string): void {
    this.backlogs.delete(nodeId);
  }

  /** Sends one node's queued deltas now. */
  sendTo(nodeId: string): void {
    const backlog = this.backlogs.get(nodeId);
    if (!backlog) return;
    this.backlogs.delete(nodeId);
    backlog.merged ??= merge(backlog);
    this.deliver(nodeId, backlog.merged.lists, backlog.merged.hasSettings);
  }

  /** Sends all queued deltas, once the pause after the last large send is over. */
  sendSoon(): void {
    const { atMs, nodes } = this.latest;
    const leftMs = atMs + nodes * this.pauseMsPerNode - this.clock.monotonicMs();
    this.stop();
    if (leftMs <= 0) this.sendNow();
    else this.cancelPause = this.clock.after(leftMs, () => this.sendNow());
  }

  sendNow(): void {
    const nodeIds = [...this.backlogs.keys()];
    this.stop();
    this.pauseMsPerNode = PEERS_PAUSE_MS_PER_NODE;
    if (nodeIds.length > FEW_NODES) this.latest = { atMs: this.clock.monotonicMs(), nodes: nodeIds.length };
    for (const nodeId of nodeIds) this.sendTo(nodeId);
  }

  stop(): void {
    this.cancelPause?.();
  }
}
