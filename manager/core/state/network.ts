import type { LanAddress, LanNetwork, NetworkAttachment } from '../../../shared/model/network.ts';
import type { NetworkService } from '../../../shared/protocol/network.ts';
import { portKey } from '../../../shared/util/address.ts';
import { canonicalAddress } from '../../../shared/util/ip.ts';
import { fixedOnLan, isOnLan, lanClaimsOf, possibleLansOf } from './lans.ts';
import type { NodeIndex } from './node-index.ts';
import { holdsRoom } from './queries.ts';
import type { Change, Service, Spec, Task } from './records.ts';
import { MultiMap, Table } from './table.ts';

// The stored records of the cluster network, and indexes of tasks and services by network, address and port.

/** How the cluster's addresses are divided. */
export interface AddressPlan {
  range: string;
  serviceRange: string;
  nodePrefix: number;
  port: number;
  /** `preferred` lasts from when encryption is turned on until no link is plain. 0.6.0 left it out. */
  encryption?: 'required' | 'preferred' | 'off';
  /** Where the next searches for a free subnet and service address begin, so that a freed one is reused last. */
  nextSubnet: number;
  nextService: number;
}

/** One node's part of the cluster network's range. */
export interface Subnet {
  nodeId: string;
  cidr: string;
  /** The address and MTU of the node's own link, as the node last reported them. */
  address?: string | undefined;
  mtu: number;
  /** As in a `Peer`. */
  publicKey?: string | undefined;
  addresses?: string[] | undefined;
  /** The task addresses that were freed most recently, oldest first. */
  freed: string[];
  /** Set if the node was removed while it had tasks. Those may still be running, so the subnet stays reserved. */
  removedAtMs?: number;
}

/** A cluster network that stacks can name as `external`. */
export interface Network {
  name: string;
  internal?: boolean | undefined;
  /** The stack that created the network, which is then removed with its last service. Unset if a user created it. */
  stack?: string;
}

/** An address on the nodes' LAN that one node at a time holds. */
export interface FloatingAddress {
  address: string;
  /** Its VRRP virtual router id. */
  routerId: number;
}

/** A task's address on a macvlan or ipvlan network. */
export interface PooledAddress {
  name: string;
  address: string;
  /** The subnet that Berth chose, if the Compose file names none for the network. */
  subnet?: string;
}

/** Network decisions that were made when a task was placed, and that must hold for as long as its container does. */
export interface NetworkGrant {
  /** Those of the task's `external` networks that are cluster networks. */
  shared?: Pick<Network, 'name' | 'internal'>[] | undefined;
  /**
   * Cluster networks for which the task also joins the node's local network of the same name, to reach tasks there that
   * have no cluster address.
   */
  local?: string[] | undefined;
  /** Ports, like `8080/tcp`, that the task binds on its node because another service publishes them too. */
  bound?: string[] | undefined;
  pooled?: PooledAddress[] | undefined;
}

export interface NetworkRecords {
  addressPlan: AddressPlan;
  subnet: Subnet;
  network: Network;
  floatingAddress: FloatingAddress;
  /** A service as it is announced to the nodes. */
  listing: NetworkService;
}

export type AddressedTask = Task & { nodeId: string; grants: { address: string } };

/** Whether a task has an address on the cluster network and has not ended. */
export function holdsAddress(task: Task | undefined): task is AddressedTask {
  return task?.grants?.address !== undefined && holdsRoom(task);
}

/**
 * A well-formed IPv4 address, or a CIDR's address, as a signed 32-bit number. It avoids a full parser, which takes
 * about a tenth of the time of deciding on a large deploy.
 */
export function addressKey(text: string): number {
  let address = 0;
  let octet = 0;
  for (const character of text) {
    if (character === '/') break;
    if (character === '.') address = (address | octet) << 8;
    octet = character === '.' ? 0 : octet * 10 + Number(character);
  }
  return address | octet;
}

const networksOf = (spec: Spec | undefined): string[] => spec?.container.networks?.map(({ name }) => name) ?? [];
const fixedPortsOf = (spec: Spec | undefined): string[] =>
  spec?.container.ports?.filter((port) => port.published && !port.publishedEnd).map(portKey) ?? [];

const lansOf = (spec: Spec | undefined): NetworkAttachment[] => spec?.container.networks?.filter(isOnLan) ?? [];

const fixedOnLans = (spec: Spec | undefined): string[] =>
  spec ? possibleLansOf({ spec }).flatMap((network) => fixedOnLan(spec, network)) : [];

const mayBeOnLan = (task: Task | undefined): boolean =>
  task?.spec.container.networks?.some((network) => isOnLan(network) || network.external) === true;
const heldOnLans = (task: Task | undefined): string[] => (task && holdsRoom(task) ? lanClaimsOf(task) : []);
const pooledOf = (task: Task | undefined): PooledAddress[] =>
  (task && holdsRoom(task) && task.grants?.network?.pooled) || [];
const unaddressedOn = (task: Task | undefined): string | undefined =>
  task?.spec.container.networks && !task.grants?.address && holdsRoom(task) ? task.nodeId : undefined;

/** A key that is the same for tasks with the same networks, names and ports. */
function variantOf({ spec, grants }: Task): string {
  return grants?.network ? `${spec.id} ${JSON.stringify({ ...grants.network, pooled: undefined })}` : spec.id;
}

/** The tables of network records, and their indexes. */
export class NetworkState {
  readonly plans: Table<'addressPlan'>;
  readonly subnets: Table<'subnet'>;
  readonly networks: Table<'network'>;
  readonly listings: Table<'listing'>;
  readonly floating: Table<'floatingAddress'>;
  readonly tables: { [K in keyof NetworkRecords]: Table<K> };

  readonly subnetsByCidr = new Map<string, Subnet>();
  /** Leaves out the subnets of removed nodes. */
  readonly subnetsByMtu = new MultiMap<Subnet>();
  readonly listingsByAddress = new Map<string, NetworkService>();
  readonly listingsByPort = new MultiMap<NetworkService>();
  readonly listingsByNetwork = new MultiMap<NetworkService>();
  /** The services' current specs, by network or by published port, and then by service. */
  readonly specsByNetwork = new MultiMap<Spec>();
  readonly specsByPort = new MultiMap<Spec>();
  /** The ids of the tasks that hold a cluster address, by node and then by `addressKey`. */
  readonly holdersByNode = new MultiMap<string, number>();
  /** By service and then by variant: how many tasks hold an address, and what they have in common. */
  readonly variantsByService = new MultiMap<Pick<Task, 'spec' | 'grants'> & { count: number }>();
  /** The tasks that have networks but no cluster address, by node. */
  readonly outsidersByNode = new MultiMap<Task>();
  /** The LANs that services declare, by network name and then by service. */
  readonly lansByName = new MultiMap<NetworkAttachment>();
  readonly specsByFixedAddress = new MultiMap<Spec>();
  /**
   * Tasks that have not ended, by LAN address. The network's name is not in the key, since two names may be one LAN.
   */
  readonly tasksByLanAddress = new MultiMap<Task>();
  /** The names of the networks whose subnet Berth chose, by subnet and then by task. */
  readonly tasksBySpareSubnet = new MultiMap<string>();
  /** The LANs that the nodes' engines report, by network name and then by node. */
  readonly lanReports = new MultiMap<LanNetwork>();
  /** The addresses on those LANs that the manager did not give out. */
  readonly containersByLanAddress = new MultiMap<LanAddress & { nodeId: string }>();
  /** Set for an offline plan. Its nodes come from a file, so the cluster's other networks and services are unknown. */
  isOffline = false;

  constructor(journal: Change[], nodeIndex: NodeIndex) {
    // Whether a node is on the cluster network depends on the plan and on its subnet, so both count as changes to it.
    this.plans = new Table(
      'addressPlan',
      journal,
      () => 'this',
      (before, after) => {
        if (before?.range !== after?.range || before?.encryption !== after?.encryption) nodeIndex.touch();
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
    this.floating = new Table('floatingAddress', journal, ({ address }) => address);
    this.tables = {
      addressPlan: this.plans,
      subnet: this.subnets,
      network: this.networks,
      listing: this.listings,
      floatingAddress: this.floating,
    };
  }

  indexService(before: Service | undefined, after: Service | undefined): void {
    if (before?.spec === after?.spec) return;
    const name = (after ?? before)?.name ?? '';
    this.specsByNetwork.moveAll(name, after?.spec, networksOf(before?.spec), networksOf(after?.spec));
    this.specsByPort.moveAll(name, after?.spec, fixedPortsOf(before?.spec), fixedPortsOf(after?.spec));
    this.specsByFixedAddress.moveAll(name, after?.spec, fixedOnLans(before?.spec), fixedOnLans(after?.spec));
    for (const lan of lansOf(before?.spec)) this.lansByName.move(name, undefined, lan.name, undefined);
    for (const lan of lansOf(after?.spec)) this.lansByName.move(name, lan, undefined, lan.name);
  }

  /** Indexes the LANs in a node's fingerprint. */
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
    this.outsidersByNode.move(task.id, after, unaddressedOn(before), unaddressedOn(after));
    if (mayBeOnLan(before) || mayBeOnLan(after)) {
      this.tasksByLanAddress.moveAll(task.id, after, heldOnLans(before), heldOnLans(after));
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
    this.listingsByPort.moveAll(name, after, before?.ports.map(portKey) ?? [], after?.ports.map(portKey) ?? []);
    this.listingsByNetwork.moveAll(name, after, namesOf(before), namesOf(after));
  }
}
