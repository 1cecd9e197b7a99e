import {
  LAN_DRIVERS,
  type LanAddress,
  type LanNetwork,
  type NetworkAttachment,
} from '../../../shared/model/network.ts';
import type { NetworkService } from '../../../shared/protocol/network.ts';
import { portKey } from '../../../shared/util/address.ts';
import { canonicalAddress } from '../../../shared/util/ip.ts';
import type { NodeIndex } from './node-index.ts';
import { holdsRoom } from './queries.ts';
import type { Change, Service, Spec, Task } from './records.ts';
import { Groups, Table } from './table.ts';

/** How the cluster's addresses are divided. */
export interface AddressPlan {
  range: string;
  serviceRange: string;
  nodePrefix: number;
  port: number;
  /** Where the next searches begin, so that what was given up last is handed out last. */
  nextSubnet: number;
  nextService: number;
}

export interface Subnet {
  nodeId: string;
  cidr: string;
  /** The node's own, as it last reported them. */
  address?: string | undefined;
  mtu: number;
  /** The latest task addresses to be given up, oldest first. */
  freed: string[];
  /** Its node was removed with tasks on it, which may run on. */
  removedAtMs?: number;
}

/** A cluster network that stacks can name as `external`. */
export interface Network {
  name: string;
  internal?: boolean | undefined;
  /** The stack that made it. It goes with the last service on it. Left out: a user made it. */
  stack?: string;
}

/** A task's address on a macvlan or ipvlan network. */
export interface PooledAddress {
  name: string;
  address: string;
  /** For a network whose file names none: the one that Berth chose. */
  subnet?: string;
}

/** What was so when a task was placed, and has to stay so for its container. */
export interface NetworkGrant {
  /** Its `external` networks that are the cluster's. */
  shared?: Pick<Network, 'name' | 'internal'>[] | undefined;
  /** Cluster networks whose namesake on the node it joins too, for the tasks there that have no address. */
  local?: string[] | undefined;
  /** Ports, as `8080/tcp`, that it binds on its node because another service has them too. */
  bound?: string[] | undefined;
  pooled?: PooledAddress[] | undefined;
}

export interface NetworkRecords {
  addressPlan: AddressPlan;
  subnet: Subnet;
  network: Network;
  /** A service as the nodes are told of it. */
  listing: NetworkService;
}

export type AddressedTask = Task & { nodeId: string; grants: { address: string } };

export function holdsAddress(task: Task | undefined): task is AddressedTask {
  return task?.grants?.address !== undefined && holdsRoom(task);
}

/** A well-formed IPv4 address, or a CIDR's, as a signed 32-bit number. It is read for each task, so nothing is split. */
export function addressKey(text: string): number {
  let address = 0;
  let byte = 0;
  for (let index = 0; index < text.length && text[index] !== '/'; index++) {
    if (text[index] === '.') address = (address | byte) << 8;
    byte = text[index] === '.' ? 0 : byte * 10 + text.charCodeAt(index) - '0'.charCodeAt(0);
  }
  return address | byte;
}

/** Files a row under all of `to` instead of all of `from`. */
export function refile<Row>(groups: Groups<Row>, id: string, row: Row | undefined, from: string[], to: string[]): void {
  for (const group of from) groups.move(id, undefined, group, undefined);
  for (const group of to) groups.move(id, row, undefined, group);
}

const networksOf = (spec: Spec | undefined): string[] => spec?.container.networks?.map(({ name }) => name) ?? [];
const fixedPortsOf = (spec: Spec | undefined): string[] =>
  spec?.container.ports?.filter((port) => port.published && !port.publishedEnd).map(portKey) ?? [];

export function isOnLan({ driver }: NetworkAttachment): boolean {
  return LAN_DRIVERS.includes(driver ?? '');
}

const lansOf = (spec: Spec | undefined): NetworkAttachment[] => spec?.container.networks?.filter(isOnLan) ?? [];

/** An `external` network may be a LAN too, unless it is the cluster's. */
export function possibleLansOf({ spec, grants }: Pick<Task, 'spec' | 'grants'>): NetworkAttachment[] {
  const isShared = (name: string): boolean => grants?.network?.shared?.some((it) => it.name === name) ?? false;
  return spec.container.networks?.filter((net) => isOnLan(net) || (net.external && !isShared(net.name))) ?? [];
}

/** The IP and MAC addresses that the file gives a task on one network. */
export function fixedOnLan({ container }: Spec, network: NetworkAttachment): string[] {
  const { networks = [], settings } = container;
  // A service's own `mac_address` goes to its first network, and that is the cluster's if it is on one.
  const isFirst = networks[0] === network && networks.every(({ driver, external }) => driver || external);
  const { ipv4Address, ipv6Address, macAddress = isFirst ? settings?.macAddress : undefined } = network;
  return [ipv4Address, ipv6Address, macAddress].flatMap((address) => (address ? canonicalAddress(address) : []));
}

const fixedOnLans = (spec: Spec | undefined): string[] =>
  spec ? possibleLansOf({ spec }).flatMap((network) => fixedOnLan(spec, network)) : [];

/** Its IP addresses, fixed or granted. */
export function lanAddressesOf(task: Pick<Task, 'spec' | 'grants'>): string[] {
  const pooled = task.grants?.network?.pooled ?? [];
  return possibleLansOf(task).flatMap(({ name, ipv4Address, ipv6Address }) => [
    ...(ipv4Address ? [ipv4Address] : []),
    ...pooled.filter((it) => it.name === name).map(({ address }) => address),
    ...(ipv6Address ? [canonicalAddress(ipv6Address)] : []),
  ]);
}

/** Those, and its fixed MAC addresses. */
export function lanClaimsOf(task: Pick<Task, 'spec' | 'grants'>): string[] {
  return [...new Set([...lanAddressesOf(task), ...possibleLansOf(task).flatMap((net) => fixedOnLan(task.spec, net))])];
}

const mayBeOnLan = (task: Task | undefined): boolean =>
  task?.spec.container.networks?.some((network) => isOnLan(network) || network.external) === true;
const heldOnLans = (task: Task | undefined): string[] => (task && holdsRoom(task) ? lanClaimsOf(task) : []);
const pooledOf = (task: Task | undefined): PooledAddress[] =>
  (task && holdsRoom(task) && task.grants?.network?.pooled) || [];
const outsiderOn = (task: Task | undefined): string | undefined =>
  task?.spec.container.networks && !task.grants?.address && holdsRoom(task) ? task.nodeId : undefined;

const variants = new WeakMap<object, string>();

/** Tasks of one variant have the same networks, names and ports. */
function variantOf({ spec, grants }: Task): string {
  if (!grants?.network) return spec.id;
  if (!variants.has(grants.network))
    variants.set(grants.network, JSON.stringify({ ...grants.network, pooled: undefined }));
  return `${spec.id} ${variants.get(grants.network)}`;
}

export class NetworkState {
  readonly plans: Table<'addressPlan'>;
  readonly subnets: Table<'subnet'>;
  readonly networks: Table<'network'>;
  readonly listings: Table<'listing'>;
  readonly tables: { [K in keyof NetworkRecords]: Table<K> };

  readonly subnetsByCidr = new Map<string, Subnet>();
  /** Without those of removed nodes. */
  readonly subnetsByMtu = new Groups<Subnet>();
  readonly listingsByAddress = new Map<string, NetworkService>();
  readonly listingsByPort = new Groups<NetworkService>();
  readonly listingsByNetwork = new Groups<NetworkService>();
  /** What services ask for now, by their names. */
  readonly specsByNetwork = new Groups<Spec>();
  readonly specsByPort = new Groups<Spec>();
  /** The ids of the tasks that hold an address, by node and then by its `addressKey`. */
  readonly holdersByNode = new Groups<string, number>();
  /** By service and then by variant: how many tasks hold an address, and what they have in common. */
  readonly variantsByService = new Groups<Pick<Task, 'spec' | 'grants'> & { count: number }>();
  /** Tasks that have networks and no address, by node. */
  readonly outsidersByNode = new Groups<Task>();
  /** By network and then by service. */
  readonly lansByName = new Groups<NetworkAttachment>();
  readonly specsByFixedAddress = new Groups<Spec>();
  /** Until they have stopped. By the address alone, since networks of two names may be one LAN. */
  readonly tasksByLanAddress = new Groups<Task>();
  /** The name of the task's network, by the subnet that Berth chose for that, and then by task. */
  readonly tasksBySpareSubnet = new Groups<string>();
  /** What the nodes' engines have, by network and then by node. */
  readonly lanReports = new Groups<LanNetwork>();
  /** The addresses in those that the manager did not give out. */
  readonly containersByLanAddress = new Groups<LanAddress & { nodeId: string }>();
  /** The nodes come from a file, and so nothing is known of what else the cluster has. */
  isOffline = false;

  constructor(journal: Change[], nodeIndex: NodeIndex) {
    // Whether a node has joined hangs on the range and on its having a subnet.
    this.plans = new Table(
      'addressPlan',
      journal,
      () => 'this',
      (before, after) => {
        if (before?.range !== after?.range) nodeIndex.touch();
      },
    );
    this.subnets = new Table(
      'subnet',
      journal,
      ({ nodeId }) => nodeId,
      (before, after) => {
        if (!before || !after) nodeIndex.touch((after ?? before)?.nodeId);
        this.indexSubnet(before, after);
      },
    );
    this.networks = new Table('network', journal, ({ name }) => name);
    this.listings = new Table('listing', journal, ({ name }) => name, this.indexListing.bind(this));
    this.tables = { addressPlan: this.plans, subnet: this.subnets, network: this.networks, listing: this.listings };
  }

  indexService(before: Service | undefined, after: Service | undefined): void {
    if (before?.spec === after?.spec) return;
    const name = (after ?? before)?.name ?? '';
    refile(this.specsByNetwork, name, after?.spec, networksOf(before?.spec), networksOf(after?.spec));
    refile(this.specsByPort, name, after?.spec, fixedPortsOf(before?.spec), fixedPortsOf(after?.spec));
    refile(this.specsByFixedAddress, name, after?.spec, fixedOnLans(before?.spec), fixedOnLans(after?.spec));
    for (const lan of lansOf(before?.spec)) this.lansByName.move(name, undefined, lan.name, undefined);
    for (const lan of lansOf(after?.spec)) this.lansByName.move(name, lan, undefined, lan.name);
  }

  indexLans(nodeId: string, before: LanNetwork[] = [], after: LanNetwork[] = []): void {
    const { lanReports, containersByLanAddress } = this;
    for (const { name, addresses } of before) {
      lanReports.move(nodeId, undefined, name, undefined);
      for (const { address, container } of addresses)
        containersByLanAddress.move(`${nodeId} ${container}`, undefined, canonicalAddress(address), undefined);
    }
    for (const lan of after) {
      lanReports.move(nodeId, lan, undefined, lan.name);
      for (const held of lan.addresses) {
        const [key, address] = [`${nodeId} ${held.container}`, canonicalAddress(held.address)];
        containersByLanAddress.move(key, { ...held, nodeId }, undefined, address);
      }
    }
  }

  indexTask(before: Task | undefined, after: Task | undefined): void {
    const task = after ?? before;
    if (!task || (before?.nodeId === undefined && after?.nodeId === undefined)) return;
    this.outsidersByNode.move(task.id, after, outsiderOn(before), outsiderOn(after));
    if (mayBeOnLan(before) || mayBeOnLan(after)) {
      refile(this.tasksByLanAddress, task.id, after, heldOnLans(before), heldOnLans(after));
      for (const { subnet } of pooledOf(before)) this.tasksBySpareSubnet.move(task.id, undefined, subnet, undefined);
      for (const { subnet, name } of pooledOf(after)) this.tasksBySpareSubnet.move(task.id, name, undefined, subnet);
    }
    if (holdsAddress(before) && holdsAddress(after) && before.spec === after.spec && before.grants === after.grants)
      return;
    if (holdsAddress(before)) {
      this.holdersByNode.move(addressKey(before.grants.address), undefined, before.nodeId, undefined);
      this.countVariant(before, -1);
    }
    if (holdsAddress(after)) {
      this.holdersByNode.move(addressKey(after.grants.address), after.id, undefined, after.nodeId);
      this.countVariant(after, 1);
    }
  }

  private countVariant(task: Task, step: 1 | -1): void {
    const { spec, grants } = task;
    const key = variantOf(task);
    const count = (this.variantsByService.of(spec.service).get(key)?.count ?? 0) + step;
    this.variantsByService.move(key, { spec, grants, count }, spec.service, count > 0 ? spec.service : undefined);
  }

  private indexSubnet(before: Subnet | undefined, after: Subnet | undefined): void {
    if (before) this.subnetsByCidr.delete(before.cidr);
    if (after) this.subnetsByCidr.set(after.cidr, after);
    const mtuOf = (subnet: Subnet | undefined): string | undefined =>
      subnet && subnet.removedAtMs === undefined ? String(subnet.mtu) : undefined;
    this.subnetsByMtu.move((after ?? before)?.nodeId ?? '', after, mtuOf(before), mtuOf(after));
  }

  private indexListing(before: NetworkService | undefined, after: NetworkService | undefined): void {
    if (before?.address) this.listingsByAddress.delete(before.address);
    if (after?.address) this.listingsByAddress.set(after.address, after);
    const name = (after ?? before)?.name ?? '';
    const namesOf = (listing: NetworkService | undefined): string[] => listing?.networks.map((net) => net.name) ?? [];
    refile(this.listingsByPort, name, after, before?.ports.map(portKey) ?? [], after?.ports.map(portKey) ?? []);
    refile(this.listingsByNetwork, name, after, namesOf(before), namesOf(after));
  }
}
