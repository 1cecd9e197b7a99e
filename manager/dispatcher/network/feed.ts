import { sameContent } from '../../../shared/canonical.ts';
import type { Endpoint, NetworkService, NetworkSettings, Peer } from '../../../shared/cluster-network.ts';
import { planOf, tunnelMtu } from '../../network/addresses.ts';
import { endpointOf } from '../../network/listings.ts';
import { holdsAddress, type Subnet } from '../../state/network.ts';
import { hasEnded, isWanted } from '../../state/queries.ts';
import type { Change } from '../../state/records.ts';
import type { State } from '../../state/state.ts';
import { Groups } from '../../state/table.ts';
import type { Session } from '../session.ts';
import { type Departures, LINGER_MS } from './departures.ts';
import { type Audience, Directory, type News } from './directory.ts';

interface Draft {
  peers: News<Peer>;
  services: News<NetworkService>;
  endpoints: News<Endpoint>;
}

/** What to look at again. `members` are node ids. */
interface Stale {
  members: Set<string>;
  services: Set<string>;
  tasks: Set<string>;
}

const present = <Entry>(news: News<Entry>): Entry[] => [...news.values()].filter((entry) => entry !== undefined);
const absent = (news: News<unknown>): string[] => [...news].flatMap(([key, entry]) => (entry ? [] : [key]));
const nothingStale = (): Stale => ({ members: new Set(), services: new Set(), tasks: new Set() });

function peerOf({ nodeId, address, cidr }: Subnet): Peer | undefined {
  return address === undefined ? undefined : { nodeId, address, subnet: cidr };
}

/** Tells each node what it needs of the cluster network: all of it on a new connection, and then what changes. */
export class NetworkFeed {
  private readonly state: State;
  private readonly sessions: ReadonlyMap<string, Session>;
  private readonly departures: Departures;
  private readonly members = new Map<string, Subnet>();
  /** How many of a node's tasks are on each network. */
  private readonly networksByNode = new Groups<number>();
  private readonly nodesByNetwork = new Groups<true>();
  private readonly services: Directory<NetworkService>;
  private readonly endpoints: Directory<Endpoint>;
  /** Nodes that have been down and have not reported since. They may have rebooted, with nothing running. */
  private readonly doubted = new Set<string>();
  private readonly drafts = new Map<string, Draft>();
  private common: Omit<NetworkSettings, 'subnet'> | undefined;

  constructor(state: State, sessions: ReadonlyMap<string, Session>, departures: Departures) {
    this.state = state;
    this.sessions = sessions;
    this.departures = departures;
    const audience: Audience = {
      everyone: () => this.members.keys(),
      nodesOn: (network) => this.nodesByNetwork.of(network).keys(),
      networksOf: (nodeId) => this.networksByNode.of(nodeId),
    };
    this.services = new Directory(audience, ({ networks }) => networks.map(({ name }) => name));
    this.endpoints = new Directory(audience, ({ networks }) => networks);
    this.load();
  }

  /** To be called before the session's first assignments. */
  greet(session: Session): void {
    const { nodeId, hello, networkSequence } = session;
    if (!this.members.has(nodeId) && !hello.facts.fingerprint.clusterNetwork && networkSequence === 0) return;
    const draft: Draft = { peers: new Map(), services: new Map(), endpoints: new Map() };
    if (this.members.has(nodeId)) {
      for (const subnet of this.members.values())
        if (subnet.nodeId !== nodeId) draft.peers.set(subnet.nodeId, peerOf(subnet));
      draft.services = this.services.allFor(nodeId);
      draft.endpoints = this.endpoints.allFor(nodeId);
    }
    this.send(session, draft, true, true);
    this.departures.sentFullSet(nodeId, session.networkSequence);
  }

  isDoubted(nodeId: string): boolean {
    return this.doubted.has(nodeId);
  }

  /** What the node has said of its tasks is now in the state. */
  believe(nodeId: string): void {
    if (this.state.nodes.get(nodeId)?.status !== 'ready' || !this.doubted.delete(nodeId)) return;
    this.refresh({ ...nothingStale(), tasks: new Set(this.state.network.holdersByNode.of(nodeId).values()) });
  }

  /** To be called before the commit's assignments are sent. */
  publish(changes: readonly Change[]): void {
    const stale = nothingStale();
    for (const change of changes) {
      if (change.kind === 'subnet') {
        stale.members.add(change.key);
      } else if (change.kind === 'task' && (change.after ?? change.before)?.grants?.address) {
        stale.tasks.add(change.key);
      } else if (change.kind === 'listing') {
        stale.services.add(change.key);
        if (sameContent(change.before?.ports ?? [], change.after?.ports ?? [])) continue;
        for (const { id } of this.state.tasksOf(change.key)) stale.tasks.add(id);
      } else if (change.kind === 'node' && change.before?.status !== change.after?.status) {
        if (!change.after) this.doubted.delete(change.key);
        else if (change.before && change.after.status === 'down') this.doubted.add(change.key);
        for (const taskId of this.state.network.holdersByNode.of(change.key).values()) stale.tasks.add(taskId);
      }
    }
    if (stale.members.size + stale.services.size + stale.tasks.size > 0) this.refresh(stale);
  }

  private load(): void {
    const { network, nodes, tasks } = this.state;
    this.common = this.commonSettings();
    for (const subnet of network.subnets.values()) {
      if (subnet.removedAtMs === undefined) this.members.set(subnet.nodeId, subnet);
      if (nodes.get(subnet.nodeId)?.status === 'down') this.doubted.add(subnet.nodeId);
    }
    for (const listing of network.listings.values()) this.services.set(listing.name, listing);
    const leaving: Endpoint[] = [];
    for (const task of tasks.values()) {
      const endpoint = this.endpointOf(task.id);
      if (!endpoint) continue;
      this.endpoints.set(task.id, endpoint);
      for (const name of endpoint.networks) this.count(endpoint.nodeId, name, 1);
      // The manager before may have stopped between deciding this and telling the nodes.
      if (!isWanted(task) && task.status.up && !this.doubted.has(endpoint.nodeId)) leaving.push(endpoint);
    }
    this.holdBack(leaving, this.readersOf(leaving));
  }

  private commonSettings(): Omit<NetworkSettings, 'subnet'> {
    const { range, serviceRange, port } = planOf(this.state);
    return { range, serviceRange, port, mtu: tunnelMtu(this.state) };
  }

  private endpointOf(taskId: string): Endpoint | undefined {
    const task = this.state.tasks.get(taskId);
    if (!holdsAddress(task)) return undefined;
    const endpoint = endpointOf(this.state, task);
    return this.doubted.has(task.nodeId) ? { ...endpoint, isServing: false } : endpoint;
  }

  private refresh(stale: Stale): void {
    const joinedOrLeft = [...stale.members].filter((nodeId) => this.refreshMember(nodeId));
    const common = this.commonSettings();
    const hasNewSettings = !sameContent(common, this.common);
    this.common = common;
    if (hasNewSettings) for (const nodeId of this.members.keys()) this.draftFor(nodeId);
    for (const name of stale.services)
      this.services.change(name, this.state.network.listings.get(name), (nodeId) => this.draftFor(nodeId)?.services);

    const changed = [...stale.tasks]
      .map((taskId) => ({ taskId, before: this.endpoints.get(taskId), after: this.endpointOf(taskId) }))
      .filter(({ before, after }) => !sameContent(before ?? null, after ?? null));
    const leaving = changed.flatMap(({ taskId, before }) =>
      before?.isServing && this.isToStop(taskId) ? [before] : [],
    );
    const readers = this.readersOf(leaving);
    for (const { taskId, after } of changed)
      this.endpoints.change(taskId, after, (nodeId) => this.draftFor(nodeId)?.endpoints);
    // Arrivals first, so that a node whose one task is replaced doesn't leave the network in between.
    for (const { before, after } of changed) if (after && !before) this.moveNode(after, 1);
    for (const { before, after } of changed) if (before && !after) this.moveNode(before, -1);

    for (const nodeId of joinedOrLeft) {
      const session = this.sessions.get(nodeId);
      this.drafts.delete(nodeId);
      if (session?.hasFullSet) this.greet(session);
    }
    for (const [nodeId, draft] of this.drafts) {
      const session = this.sessions.get(nodeId);
      if (session) this.send(session, draft, false, hasNewSettings);
    }
    this.drafts.clear();
    this.holdBack(leaving, readers);
  }

  /** Says whether the node's own subnet is another than it was. */
  private refreshMember(nodeId: string): boolean {
    const [before, stored] = [this.members.get(nodeId), this.state.network.subnets.get(nodeId)];
    const after = stored?.removedAtMs === undefined ? stored : undefined;
    if (after) this.members.set(nodeId, after);
    else this.members.delete(nodeId);
    if (before?.cidr !== after?.cidr || before?.address !== after?.address) {
      for (const other of this.members.keys())
        if (other !== nodeId) this.draftFor(other)?.peers.set(nodeId, after && peerOf(after));
    }
    return before?.cidr !== after?.cidr;
  }

  private count(nodeId: string, network: string, step: 1 | -1): number {
    const count = (this.networksByNode.of(nodeId).get(network) ?? 0) + step;
    this.networksByNode.move(network, count, nodeId, count > 0 ? nodeId : undefined);
    this.nodesByNetwork.move(nodeId, true, network, count > 0 ? network : undefined);
    return count;
  }

  private moveNode({ nodeId, networks }: Endpoint, step: 1 | -1): void {
    for (const network of networks) {
      const draft = this.count(nodeId, network, step) === Math.max(step, 0) && this.draftFor(nodeId);
      if (!draft) continue;
      this.services.review(nodeId, network, draft.services);
      this.endpoints.review(nodeId, network, draft.endpoints);
    }
  }

  private isToStop(taskId: string): boolean {
    const task = this.state.tasks.get(taskId);
    return !task || (!isWanted(task) && !hasEnded(task));
  }

  /** Nodes that are down are not waited for. */
  private readersOf(endpoints: Endpoint[]): string[] {
    const readers = new Set<string>();
    for (const endpoint of endpoints) for (const nodeId of this.endpoints.readersOf(endpoint)) readers.add(nodeId);
    return [...readers].filter((nodeId) => this.state.nodes.get(nodeId)?.status === 'ready');
  }

  private holdBack(leaving: Endpoint[], readers: string[]): void {
    if (leaving.length === 0) return;
    // One that has no connection is waited for until it has applied its next full set.
    const awaited = new Map(readers.map((nodeId) => [nodeId, this.sessions.get(nodeId)?.networkSequence || Infinity]));
    const isStaying = leaving.some(({ service }) => this.state.services.get(service));
    this.departures.hold(leaving, awaited, isStaying ? LINGER_MS : 0);
  }

  /** Nothing for a node that has yet to get its full set, which will have it all. */
  private draftFor(nodeId: string): Draft | undefined {
    let draft = this.drafts.get(nodeId);
    if (!draft && this.sessions.get(nodeId)?.networkSequence) {
      draft = { peers: new Map(), services: new Map(), endpoints: new Map() };
      this.drafts.set(nodeId, draft);
    }
    return draft;
  }

  private send(session: Session, { peers, services, endpoints }: Draft, full: boolean, withSettings: boolean): void {
    const subnet = this.members.get(session.nodeId)?.cidr;
    session.send({
      type: 'network',
      epoch: this.state.cluster.epoch,
      sequence: ++session.networkSequence,
      full,
      settings: withSettings && subnet && this.common ? { ...this.common, subnet } : undefined,
      peers: present(peers),
      services: present(services),
      endpoints: present(endpoints),
      removed: { peers: absent(peers), services: absent(services), endpoints: absent(endpoints) },
    });
  }
}
