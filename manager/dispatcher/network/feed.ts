import { isAtLeast, SINCE } from '../../../shared/protocol/gates.ts';
import type { Endpoint, NetworkService, NetworkSettings, Peer } from '../../../shared/protocol/network.ts';
import { sameContent, sha256 } from '../../../shared/util/canonical.ts';
import type { Clock } from '../../../shared/util/clock.ts';
import { planOf, tunnelMtu } from '../../core/network/addresses.ts';
import { endpointOf, healthOf } from '../../core/network/listings.ts';
import { holdsAddress, type Subnet } from '../../core/state/network.ts';
import { hasEnded, isWanted } from '../../core/state/queries.ts';
import type { Change } from '../../core/state/records.ts';
import type { State } from '../../core/state/state.ts';
import { groupBy, MultiMap } from '../../core/state/table.ts';
import type { Session } from '../session.ts';
import { DeltaQueue, type EntryChanges, type Lists, type NetworkDelta } from './deltas.ts';
import { Checksums, Directory, type Membership } from './directory.ts';
import { type ConnectionDraining, LINGER_MS } from './draining.ts';
import { endpointNamesOf } from './endpoint-names.ts';
import { ServingTasks, type TaskHealth } from './serving-tasks.ts';

const PEERS = 'peers';

/** The keys of what may have changed: node ids, service names and task ids. */
interface Stale {
  members: Set<string>;
  services: Set<string>;
  tasks: Set<string>;
}

const noLists = (): Lists => ({
  peers: [],
  services: [],
  endpoints: [],
  removed: { peers: [], services: [], endpoints: [] },
});
const nothingStale = (): Stale => ({ members: new Set(), services: new Set(), tasks: new Set() });

type SharedSettings = Omit<NetworkSettings, 'subnet' | 'isDrained'>;

function peerOf({ nodeId, address, cidr, publicKey, addresses }: Subnet): Peer | undefined {
  return address === undefined ? undefined : { nodeId, address, subnet: cidr, publicKey, addresses };
}

/** Tells each node what it needs of the cluster network: everything on a new connection, and then what changes. */
export class NetworkFeed {
  private readonly state: State;
  private readonly sessions: ReadonlyMap<string, Session>;
  private readonly draining: ConnectionDraining;
  private readonly isBuffering: () => boolean;
  /** The subnets of the nodes that are on the cluster network. */
  private readonly members = new Map<string, Subnet>();
  private readonly peers = new Map<string, Peer>();
  private readonly checksums = new Checksums();
  /** How many of a node's tasks are on each network. */
  private readonly networksByNode = new MultiMap<number>();
  private readonly nodesByNetwork = new MultiMap<true>();
  private readonly services: Directory<NetworkService>;
  private readonly endpoints: Directory<Endpoint>;
  /**
   * The nodes that were down and have not reported since. They may have rebooted, so their tasks get no connections.
   */
  private readonly unconfirmed = new Set<string>();
  private readonly serving = new ServingTasks();
  private readonly deltas: DeltaQueue;
  /** The settings that are the same on every node. */
  private sharedSettings: SharedSettings | undefined;

  /** While `isBuffering`, deltas wait for a `flush`, unless a stop depends on them. */
  constructor(
    state: State,
    sessions: ReadonlyMap<string, Session>,
    draining: ConnectionDraining,
    clock: Clock,
    isBuffering: () => boolean,
  ) {
    this.isBuffering = isBuffering;
    this.state = state;
    this.sessions = sessions;
    this.draining = draining;
    const membership: Membership = {
      everyone: () => this.members.keys(),
      nodesOn: (network) => this.nodesByNetwork.of(network).keys(),
      networksOf: (nodeId) => this.networksByNode.of(nodeId),
    };
    this.deltas = new DeltaQueue(clock, (nodeId, lists, hasSettings) => {
      const session = sessions.get(nodeId);
      if (session?.networkSequence) this.send(session, lists, false, hasSettings);
    });
    this.services = new Directory<NetworkService>(
      membership,
      ({ networks }) => networks.map(({ name }) => name),
      (services, nodeIds) => services.size > 0 && this.post({ services }, nodeIds),
    );
    this.endpoints = new Directory<Endpoint>(
      membership,
      ({ networks }) => networks,
      (endpoints, nodeIds) => endpoints.size > 0 && this.post({ endpoints }, nodeIds),
    );
    this.load();
  }

  /** Sends a node the whole network. Call this before the session's first assignments. */
  greet(session: Session): void {
    const { nodeId, hello, networkSequence } = session;
    const isMember = this.members.has(nodeId);
    this.deltas.discard(nodeId);
    if (!isMember && !hello.facts.fingerprint.clusterNetwork && networkSequence === 0) return;
    // A node whose digest matches gets no lists. Sending all peers to all nodes after a restart would be quadratic.
    const hasAll = isMember && networkSequence === 0 && hello.networkDigest === this.digestFor(nodeId);
    const lists = noLists();
    if (isMember && !hasAll) {
      lists.peers = [...this.peers.values()].filter((peer) => peer.nodeId !== nodeId);
      lists.services = this.services.allFor(nodeId);
      lists.endpoints = this.endpoints.allFor(nodeId);
    }
    this.send(session, lists, !hasAll, true);
    this.draining.sentFullSet(nodeId, session.networkSequence);
  }

  /** Sends the queued deltas of one node, or of all. Call this before sending assignments. */
  flush(nodeId?: string): void {
    if (nodeId === undefined) this.deltas.sendNow();
    else this.deltas.sendTo(nodeId);
  }

  stop(): void {
    this.deltas.stop();
  }

  isUnconfirmed(nodeId: string): boolean {
    return this.unconfirmed.has(nodeId);
  }

  /** Puts a node's tasks back in service, now that its report of them is stored. */
  confirmTasks(nodeId: string): void {
    if (this.state.nodes.get(nodeId)?.status !== 'ready' || !this.unconfirmed.delete(nodeId)) return;
    this.refresh({ ...nothingStale(), tasks: new Set(this.state.network.holdersByNode.of(nodeId).values()) });
  }

  /** Queues the deltas for a commit. Call this before sending the commit's assignments. */
  publish(changes: readonly Change[]): void {
    const stale = nothingStale();
    let hasSettings = false;
    for (const change of changes) {
      if (change.kind === 'node' && change.before?.availability !== change.after?.availability) {
        hasSettings ||= this.state.network.floating.size > 0;
        if (hasSettings) this.post({ hasSettings }, [change.key]);
      }
      if (change.kind === 'addressPlan' || change.kind === 'floatingAddress') {
        hasSettings = true;
      } else if (change.kind === 'subnet') {
        stale.members.add(change.key);
      } else if (change.kind === 'task' && (change.after ?? change.before)?.grants?.address) {
        stale.tasks.add(change.key);
      } else if (change.kind === 'listing') {
        stale.services.add(change.key);
        if (sameContent(change.before?.ports ?? [], change.after?.ports ?? [])) continue;
        for (const { id } of this.state.tasksOf(change.key)) stale.tasks.add(id);
      } else if (change.kind === 'node' && change.before?.status !== change.after?.status) {
        if (!change.after) this.unconfirmed.delete(change.key);
        else if (change.before && change.after.status === 'down') this.unconfirmed.add(change.key);
        for (const taskId of this.state.network.holdersByNode.of(change.key).values()) stale.tasks.add(taskId);
      }
    }
    if (hasSettings || stale.members.size + stale.services.size + stale.tasks.size > 0) this.refresh(stale);
  }

  /** Builds the feed from the state, when a manager starts. */
  private load(): void {
    const { network, nodes, tasks } = this.state;
    this.sharedSettings = this.currentSharedSettings();
    for (const subnet of network.subnets.values()) {
      this.refreshMember(subnet.nodeId);
      if (nodes.get(subnet.nodeId)?.status === 'down') this.unconfirmed.add(subnet.nodeId);
    }
    for (const listing of network.listings.values()) this.services.set(listing.name, listing);
    this.serving.update([...tasks.values()].map(({ id }) => [id, this.healthOf(id)]));
    const leaving: Endpoint[] = [];
    for (const task of tasks.values()) {
      const endpoint = this.endpointOf(task.id);
      if (!endpoint) continue;
      this.endpoints.set(task.id, endpoint);
      for (const name of endpoint.networks) this.count(endpoint.nodeId, name, 1);
      // The previous manager may have stopped between deciding to stop this task and telling the nodes.
      const mayHaveServed = task.status.up || task.status.awaitsHealth;
      if (!isWanted(task) && mayHaveServed && !this.unconfirmed.has(endpoint.nodeId)) leaving.push(endpoint);
    }
    this.holdBack(leaving, this.subscribersOf(leaving));
  }

  private currentSharedSettings(): SharedSettings {
    const { range, serviceRange, port, encryption } = planOf(this.state);
    const floating = [...this.state.network.floating.values()].sort((a, b) => a.routerId - b.routerId);
    return {
      ...{ range, serviceRange, port, mtu: tunnelMtu(this.state) },
      encryption: encryption === 'off' ? undefined : encryption,
      floating: floating.length > 0 ? floating : undefined,
    };
  }

  private settingsFor(nodeId: string): NetworkSettings | undefined {
    const [shared, subnet] = [this.sharedSettings, this.members.get(nodeId)?.cidr];
    if (!shared || !subnet) return undefined;
    const isDrained = shared.floating && this.state.nodes.get(nodeId)?.availability === 'drain';
    return { ...shared, subnet, isDrained: isDrained || undefined };
  }

  private endpointOf(taskId: string): Endpoint | undefined {
    const task = this.state.tasks.get(taskId);
    if (!holdsAddress(task)) return undefined;
    return { ...endpointOf(this.state, task), ...endpointNamesOf(task), isServing: this.serving.has(taskId) };
  }

  private healthOf(taskId: string): TaskHealth | undefined {
    const task = this.state.tasks.get(taskId);
    if (!holdsAddress(task) || this.unconfirmed.has(task.nodeId)) return undefined;
    const health = healthOf(this.state, task);
    return health && { service: task.spec.service, health: task.status.awaitsListener ? 'awaited' : health };
  }

  /** Compares what may have changed with what the nodes know, and queues the differences. */
  private refresh(stale: Stale): void {
    const joinedOrLeft = this.refreshMembers(stale.members);
    const settings = this.currentSharedSettings();
    if (!sameContent(settings, this.sharedSettings)) this.post({ hasSettings: true }, this.members.keys());
    this.sharedSettings = settings;
    this.services.change(new Map([...stale.services].map((name) => [name, this.state.network.listings.get(name)])));

    const others = this.serving.update([...stale.tasks].map((taskId) => [taskId, this.healthOf(taskId)]));
    const changed = [...new Set([...stale.tasks, ...others])]
      .map((taskId) => ({ taskId, before: this.endpoints.get(taskId), after: this.endpointOf(taskId) }))
      .filter(({ before, after }) => !sameContent(before ?? null, after ?? null));
    const leaving = changed.flatMap(({ taskId, before }) =>
      before?.isServing && this.isToStop(taskId) ? [before] : [],
    );
    const subscribers = this.subscribersOf(leaving);
    this.endpoints.change(new Map(changed.map(({ taskId, after }) => [taskId, after])));
    // Count the new endpoints first, so that a node whose only task is replaced doesn't leave the network in between.
    this.moveNodes(
      changed.flatMap(({ before, after }) => (after && !before ? [after] : [])),
      1,
    );
    this.moveNodes(
      changed.flatMap(({ before, after }) => (before && !after ? [before] : [])),
      -1,
    );

    for (const nodeId of joinedOrLeft) {
      const session = this.sessions.get(nodeId);
      this.deltas.discard(nodeId);
      if (session?.hasFullSet) this.greet(session);
    }
    if (leaving.length > 0) this.deltas.sendNow();
    else if (!this.isBuffering()) this.deltas.sendSoon();
    this.holdBack(leaving, subscribers);
  }

  /** Queues the changes to peers. Returns the nodes whose own subnet has changed. */
  private refreshMembers(nodeIds: Set<string>): string[] {
    const peers: EntryChanges<Peer> = new Map();
    const joinedOrLeft = new Set<string>();
    for (const nodeId of nodeIds) {
      const [oldPeer, before, after] = [this.peers.get(nodeId), this.members.get(nodeId), this.refreshMember(nodeId)];
      if (before?.cidr !== after?.cidr) joinedOrLeft.add(nodeId);
      if (before?.cidr !== after?.cidr || !sameContent(oldPeer ?? null, this.peers.get(nodeId) ?? null))
        peers.set(nodeId, this.peers.get(nodeId));
    }
    if (peers.size > 0)
      this.post(
        { peers },
        [...this.members.keys()].filter((nodeId) => !peers.has(nodeId)),
      );
    // A node is not its own peer.
    for (const nodeId of peers.keys()) {
      if (peers.size > 1 && !joinedOrLeft.has(nodeId))
        this.post({ peers: new Map([...peers].filter(([other]) => other !== nodeId)) }, [nodeId]);
    }
    return [...joinedOrLeft];
  }

  private refreshMember(nodeId: string): Subnet | undefined {
    const stored = this.state.network.subnets.get(nodeId);
    const member = stored?.removedAtMs === undefined ? stored : undefined;
    const [before, after] = [this.peers.get(nodeId), member && peerOf(member)];
    if (before) this.checksums.count(before, [PEERS], -1);
    if (after) this.checksums.count(after, [PEERS], 1);
    if (after) this.peers.set(nodeId, after);
    else this.peers.delete(nodeId);
    if (member) this.members.set(nodeId, member);
    else this.members.delete(nodeId);
    return member;
  }

  /** Counts a task onto or off a network, and returns how many of the node's tasks are on the network now. */
  private count(nodeId: string, network: string, step: 1 | -1): number {
    const count = (this.networksByNode.of(nodeId).get(network) ?? 0) + step;
    this.networksByNode.move(network, count, nodeId, count > 0 ? nodeId : undefined);
    this.nodesByNetwork.move(nodeId, true, network, count > 0 ? network : undefined);
    return count;
  }

  /** Counts endpoints that were added (1) or removed (-1), and tells the nodes that thereby join or leave a network. */
  private moveNodes(endpoints: Endpoint[], step: 1 | -1): void {
    const moves: { nodeId: string; network: string }[] = [];
    for (const { nodeId, networks } of endpoints) {
      for (const network of networks) {
        const count = this.count(nodeId, network, step);
        if (count === (step > 0 ? 1 : 0)) moves.push({ nodeId, network });
      }
    }
    for (const [network, own] of groupBy(moves, (move) => move.network)) {
      const nodeIds = own.map(({ nodeId }) => nodeId);
      for (const directory of [this.services, this.endpoints]) {
        if (step > 0) directory.joined(network, nodeIds);
        else directory.left(network, nodeIds);
      }
    }
  }

  private isToStop(taskId: string): boolean {
    const task = this.state.tasks.get(taskId);
    return !task || (!isWanted(task) && !hasEnded(task));
  }

  /** The nodes that know these endpoints, except those that are down, which a stop doesn't wait for. */
  private subscribersOf(endpoints: Endpoint[]): string[] {
    return [...this.endpoints.subscribersOf(endpoints)].filter((id) => this.state.nodes.get(id)?.status === 'ready');
  }

  /** Holds back the stop of tasks that were serving. Those of removed services don't linger. */
  private holdBack(leaving: Endpoint[], subscribers: string[]): void {
    if (leaving.length === 0) return;
    // A node with no connection is waited for until it has applied its next full set.
    const awaited = new Map(
      subscribers.map((nodeId) => [nodeId, this.sessions.get(nodeId)?.networkSequence || Infinity]),
    );
    const isStaying = leaving.some(({ service }) => this.state.services.get(service));
    this.draining.hold(leaving, awaited, isStaying ? LINGER_MS : 0);
  }

  /** Queues a delta, except for nodes that have yet to get their full set, which will include the change. */
  private post(delta: NetworkDelta, nodeIds: Iterable<string>): void {
    this.deltas.post(
      delta,
      [...nodeIds].filter((nodeId) => this.sessions.get(nodeId)?.networkSequence),
    );
  }

  /** A digest of all that a node knows of the network once it has applied its deltas. */
  private digestFor(nodeId: string): string {
    const checksums = [
      this.checksums.of(PEERS),
      this.services.checksumsFor(nodeId),
      this.endpoints.checksumsFor(nodeId),
    ];
    return sha256(JSON.stringify([this.settingsFor(nodeId), checksums]));
  }

  private send(session: Session, lists: Lists, full: boolean, withSettings: boolean): void {
    const settings = this.settingsFor(session.nodeId);
    // An agent that was downgraded while it had tasks keeps its subnet. It would send plain packets to any peer it knew.
    const isIsolated = settings?.encryption === 'required' && !isAtLeast(session.hello.version, SINCE.encryption);
    session.send({
      type: 'network',
      epoch: this.state.cluster.epoch,
      sequence: ++session.networkSequence,
      full,
      digest: settings && this.digestFor(session.nodeId),
      settings: withSettings ? settings : undefined,
      ...lists,
      ...(isIsolated && { peers: [] }),
    });
  }
}
