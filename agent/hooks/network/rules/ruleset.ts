import { isIPv4 } from 'node:net';
import type { Endpoint, NetworkService, NetworkSettings, Peer } from '../../../../shared/protocol/network.ts';
import { portKey } from '../../../../shared/util/address.ts';
import { firstAddressOf, gatewayOf, isLoopback, macOf, markOf, RELAY_SOURCES, TUNNEL, within } from '../layout.ts';
import type { Update } from '../view.ts';
import { hashed, Pool } from './pool.ts';
import { chain, collection, element, type Item, NftTransaction } from './transaction.ts';

export interface RulesetHost {
  settings: NetworkSettings;
  /** The host's resolvers that a task's query can be sent to directly. */
  resolvers: string[];
  /** The host's own addresses. */
  addresses: string[];
}

interface Membership {
  pool: string;
  destination: string;
  protocol?: string;
}

export interface Changes {
  commands: string[];
  /** The published UDP ports whose flows may now go to the wrong place. */
  udpPorts: Set<number>;
  /** Whether flows to a virtual address may now go to the wrong place. */
  hasLostEndpoint: boolean;
}

function peerItems({ address, subnet, addresses }: Peer): Item[] {
  const gateway = gatewayOf(subnet);
  const items = [
    element('nodes', address),
    element('gateways', gateway),
    element('peer_marks', macOf(TUNNEL, subnet), String(markOf(gateway))),
  ];
  if (!addresses) return items;
  // The peer can't route a reply to one of its own addresses back to this node.
  const hidden = [RELAY_SOURCES, ...new Set([address, ...addresses])].map(
    (each) => `ip saddr ${each} goto hide_client`,
  );
  const name = `peer_${markOf(gateway)}`;
  return [
    ...items,
    ...chain(name, [...hidden, 'accept']),
    element('peer_subnets', firstAddressOf(subnet), `jump ${name}`),
  ];
}

/**
 * The part of the nftables table that depends on peers, services and tasks. It turns each change into commands, with
 * work in proportion to the size of that change.
 */
export class Ruleset {
  private readonly host: RulesetHost;
  private readonly transaction = new NftTransaction();
  private readonly services = new Map<string, NetworkService>();
  private readonly endpoints = new Map<string, Endpoint>();
  private readonly memberships = new Map<string, Membership[]>();
  private readonly pools = new Map<string, Pool>();
  /** The services that publish each port. */
  private readonly publishers = new Map<string, Set<string>>();
  private readonly dueServices = new Set<string>();
  private busy = new Set<string>();
  private unreachable: ReadonlySet<string> = new Set();
  private udpPorts = new Set<number>();
  private hasLostEndpoint = false;

  constructor(host: RulesetHost) {
    this.host = host;
  }

  /** All published ports, such as `8080/tcp`, including the busy ones. */
  get ports(): string[] {
    return [...this.publishers.keys()];
  }

  apply({ peers, services, endpoints, removed }: Update): void {
    for (const id of removed.peers) this.transaction.put(`peer ${id}`, []);
    for (const name of removed.services) this.setService(name, undefined);
    for (const id of removed.endpoints) this.setEndpoint(id, undefined);
    for (const peer of peers) this.transaction.put(`peer ${peer.nodeId}`, peerItems(peer));
    for (const service of services) this.setService(service.name, service);
    for (const endpoint of endpoints) this.setEndpoint(endpoint.taskId, endpoint);
  }

  /** Sets the ports that something else on the host listens on. Berth doesn't take those over. */
  setBusyPorts(busy: Set<string>): void {
    const changed = [...busy, ...this.busy].filter((port) => busy.has(port) !== this.busy.has(port));
    this.busy = busy;
    for (const port of changed) {
      this.notePort(port);
      for (const name of this.publishers.get(port) ?? []) this.dueServices.add(name);
    }
  }

  /** Sets the peers that don't answer. Their tasks get connections only if their service has no other. */
  setUnreachable(nodeIds: ReadonlySet<string>): void {
    const before = this.unreachable;
    if (nodeIds === before) return;
    this.unreachable = nodeIds;
    for (const endpoint of this.endpoints.values())
      if (before.has(endpoint.nodeId) !== nodeIds.has(endpoint.nodeId)) this.setEndpoint(endpoint.taskId, endpoint);
  }

  /** Returns what has changed since the last call. */
  take(): Changes {
    for (const name of this.dueServices) this.transaction.put(`service ${name}`, this.entriesOf(name));
    this.dueServices.clear();
    const { udpPorts, hasLostEndpoint } = this;
    this.udpPorts = new Set();
    this.hasLostEndpoint = false;
    return { commands: this.transaction.take(), udpPorts, hasLostEndpoint };
  }

  private notePort(port: string): void {
    if (port.endsWith('/udp')) this.udpPorts.add(Number.parseInt(port, 10));
  }

  private setService(name: string, service: NetworkService | undefined): void {
    const old = this.services.get(name);
    const [had, has] = [new Set(old?.ports.map(portKey)), new Set(service?.ports.map(portKey))];
    for (const port of had) {
      if (has.has(port)) continue;
      this.publishers.get(port)?.delete(name);
      if (this.publishers.get(port)?.size === 0) this.publishers.delete(port);
      if (!this.busy.has(port)) this.notePort(port);
    }
    for (const port of has) {
      if (had.has(port)) continue;
      this.publishers.set(port, (this.publishers.get(port) ?? new Set()).add(name));
      this.notePort(port);
    }
    if (old?.address && old.address !== service?.address) this.hasLostEndpoint = true;
    if (service) this.services.set(name, service);
    else this.services.delete(name);
    this.dueServices.add(name);
  }

  private setEndpoint(taskId: string, endpoint: Endpoint | undefined): void {
    const old = this.endpoints.get(taskId);
    const memberships = this.membershipsOf(endpoint);
    const kept = new Set(memberships.map(({ pool }) => pool));
    for (const { pool } of this.memberships.get(taskId) ?? []) {
      if (kept.has(pool)) continue;
      this.pools.get(pool)?.delete(taskId);
      if (this.pools.get(pool)?.size === 0) this.pools.delete(pool);
      this.hasLostEndpoint = true;
    }
    for (const { pool: name, destination, protocol } of memberships) {
      const pool = this.pools.get(name) ?? new Pool(this.transaction, name, protocol);
      this.pools.set(name, pool);
      pool.set(taskId, destination);
    }
    for (const each of [old, endpoint]) {
      if (!each?.isServing) continue;
      this.dueServices.add(each.service);
      for (const port of each.ports) this.notePort(portKey(port));
    }
    if (endpoint) this.endpoints.set(taskId, endpoint);
    else this.endpoints.delete(taskId);
    if (endpoint) this.memberships.set(taskId, memberships);
    else this.memberships.delete(taskId);
    this.transaction.put(`task ${taskId}`, endpoint ? this.itemsOf(endpoint) : []);
  }

  private isLocal({ address }: Endpoint): boolean {
    return within(address, this.host.settings.subnet);
  }

  private membershipsOf(endpoint: Endpoint | undefined): Membership[] {
    if (!endpoint?.isServing) return [];
    const { service, address, ports } = endpoint;
    const isLost = this.unreachable.has(endpoint.nodeId);
    const side = isLost ? 'lost' : this.isLocal(endpoint) ? 'near' : 'far';
    return [
      { pool: hashed(isLost ? 'lost' : 'service', service), destination: address },
      ...ports.map((port) => ({
        pool: hashed(side, service, portKey(port)),
        destination: `${address} . ${port.target}`,
        protocol: port.protocol,
      })),
    ];
  }

  /**
   * The map entries that lead to a service's pools. With no serving task there is no entry, and connections are
   * refused.
   */
  private entriesOf(name: string): Item[] {
    const { address, ports = [] } = this.services.get(name) ?? {};
    const lead = (map: string, key: string, pools: string[]): Item[] => {
      const pool = pools.find((each) => this.pools.has(each));
      return pool ? [element(map, key, `goto ${pool}`)] : [];
    };
    const free = ports.filter((port) => !this.busy.has(portKey(port)));
    return [
      ...(address ? lead('services', address, [hashed('service', name), hashed('lost', name)]) : []),
      ...free.flatMap((port) => {
        const pools = ['near', 'far', 'lost'].map((side) => hashed(side, name, portKey(port)));
        return lead('ports', `${port.protocol} . ${port.published}`, pools);
      }),
    ];
  }

  /**
   * Each network is a set of addresses. Tasks on the same networks share a chain that accepts packets sent to those
   * sets.
   */
  private itemsOf(endpoint: Endpoint): Item[] {
    const { address, isInternal } = endpoint;
    const sets = [...new Set(endpoint.networks)].map((network) => hashed('network', network)).sort();
    const group = hashed('from', ...sets);
    const rules = sets.map((set) => `ip daddr @${set} accept`);
    const items = [
      ...sets.flatMap((set) => [collection('set', set, 'type ipv4_addr'), element(set, address)]),
      ...chain(group, rules),
      element('callers', address, `jump ${group}`),
    ];
    if (!this.isLocal(endpoint)) return items;
    items.push(element('own_tasks', address), element('hairpin', `${address} . ${address}`));
    items.push(...this.broadcastsOf(endpoint));
    return [...items, ...(isInternal ? [element('internal', address)] : this.fallbackOf(endpoint))];
  }

  /** Like `itemsOf`, for multicast and broadcast among this node's tasks. The packet's mark identifies the receiver. */
  private broadcastsOf({ address, networks }: Endpoint): Item[] {
    const sets = [...new Set(networks)].map((network) => hashed('receivers', network)).sort();
    const group = hashed('broadcast', ...sets);
    const rules = sets.map((set) => `meta mark @${set} accept`);
    return [
      ...sets.flatMap((set) => [collection('set', set, 'type mark'), element(set, markOf(address))]),
      ...chain(group, rules),
      element('broadcasters', address, `jump ${group}`),
    ];
  }

  /** Where the task's DNS queries go while neither the helper nor the agent is listening. */
  private fallbackOf({ address, resolvers }: Endpoint): Item[] {
    const { settings, addresses } = this.host;
    const candidates = resolvers?.length ? resolvers.filter((each) => !isLoopback(each)) : this.host.resolvers;
    const resolver = candidates.find((each) => isIPv4(each) && !within(each, settings.range));
    if (!resolver) return [];
    const isHost = isLoopback(resolver) || addresses.includes(resolver);
    return [element('resolvers', address, resolver), ...(isHost ? [element('asks_host', address)] : [])];
  }
}
