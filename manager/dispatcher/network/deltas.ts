import type { Endpoint, NetworkMessage, NetworkService, Peer } from '../../../shared/protocol/network.ts';
import type { Cancel, Clock } from '../../../shared/util/clock.ts';

/** News that follows a message to many nodes waits this long for each of them, so that a burst takes few messages. */
export const PAUSE_MS_PER_NODE = 0.4;
/** The same for news of peers alone. A new cluster would otherwise spend its manager's time on that, and not on joins. */
export const PEERS_PAUSE_MS_PER_NODE = 2;
/** After a message to this many nodes or fewer there is no pause. */
export const FEW_NODES = 50;

/** Changes to entries, by key. Nothing stands for a removal. */
export type News<Entry> = Map<string, Entry | undefined>;

/** One piece of news, which all of the nodes that need it share. */
export interface Bulletin {
  peers?: News<Peer>;
  services?: News<NetworkService>;
  endpoints?: News<Endpoint>;
  hasSettings?: boolean;
}

export type Lists = Pick<NetworkMessage, 'peers' | 'services' | 'endpoints' | 'removed'>;

/** The bulletins that some nodes have yet to get. Nodes that are owed the same ones have the same backlog. */
interface Backlog {
  latest: Bulletin;
  earlier: Backlog | undefined;
  merged?: { lists: Lists; hasSettings: boolean };
}

function split<Entry>(pieces: (News<Entry> | undefined)[]): [present: Entry[], absent: string[]] {
  const all: News<Entry> = new Map();
  for (const news of pieces) for (const [key, entry] of news ?? []) all.set(key, entry);
  const [present, absent]: [Entry[], string[]] = [[], []];
  for (const [key, entry] of all) {
    if (entry) present.push(entry);
    else absent.push(key);
  }
  return [present, absent];
}

function merge(backlog: Backlog): Required<Backlog>['merged'] {
  const bulletins: Bulletin[] = [];
  for (let at: Backlog | undefined = backlog; at; at = at.earlier) bulletins.push(at.latest);
  bulletins.reverse();
  const [peers, gonePeers] = split(bulletins.map((bulletin) => bulletin.peers));
  const [services, goneServices] = split(bulletins.map((bulletin) => bulletin.services));
  const [endpoints, goneEndpoints] = split(bulletins.map((bulletin) => bulletin.endpoints));
  const removed = { peers: gonePeers, services: goneServices, endpoints: goneEndpoints };
  return { lists: { peers, services, endpoints, removed }, hasSettings: bulletins.some((one) => one.hasSettings) };
}

/** What the nodes have yet to be told. The work is for each bulletin and each node, and never for each entry on each node. */
export class Bulletins {
  private readonly clock: Clock;
  private readonly deliver: (nodeId: string, lists: Lists, hasSettings: boolean) => void;
  private readonly backlogs = new Map<string, Backlog>();
  private latest = { atMs: 0, nodes: 0 };
  private pauseMsPerNode = PEERS_PAUSE_MS_PER_NODE;
  private cancelPause: Cancel | undefined;

  constructor(clock: Clock, deliver: Bulletins['deliver']) {
    this.clock = clock;
    this.deliver = deliver;
  }

  post(latest: Bulletin, nodeIds: Iterable<string>): void {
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

  sendTo(nodeId: string): void {
    const backlog = this.backlogs.get(nodeId);
    if (!backlog) return;
    this.backlogs.delete(nodeId);
    backlog.merged ??= merge(backlog);
    this.deliver(nodeId, backlog.merged.lists, backlog.merged.hasSettings);
  }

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
