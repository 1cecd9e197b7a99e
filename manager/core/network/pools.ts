import type { IpamPool, LanNetwork, NetworkAttachment } from '../../../shared/model/network.ts';
import { type AddressRange, addressAt, canonicalAddress, overlaps, rangeOf } from '../../../shared/util/ip.ts';
import { type Claims, poolClaim } from '../state/claims.ts';
import { isOnLan } from '../state/lans.ts';
import type { PooledAddress } from '../state/network.ts';
import type { Spec } from '../state/records.ts';
import type { State } from '../state/state.ts';

// Allocates addresses on macvlan and ipvlan networks. Such a network is one LAN under many engines, and each engine
// would hand out the same addresses if left to itself.

/** The subnets for networks whose Compose file names none. Docker's own default pools begin just above them. */
const FALLBACK_SUBNETS = Array.from({ length: 64 }, (_, index) => `172.16.${192 + index}.0/24`);
/**
 * An engine gives `docker run` the lowest address that it thinks is free, so on an existing network Berth uses this
 * many of the lowest addresses last.
 */
const LEFT_TO_ENGINES = 16n;

/** A range of addresses to allocate from. */
export interface Pool extends AddressRange {
  cidr: string;
  /** Where the search for a free address begins. */
  start: bigint;
  reserved: Set<string>;
  /** Berth chose the subnet, and the node has to create the network with it. */
  isFallback?: boolean;
}

const known = new WeakMap<IpamPool[], Pool[]>();

function readPool({ subnet = '', ipRange, gateway, auxAddresses = {} }: IpamPool): Pool[] {
  const cidr = ipRange || subnet;
  const [whole, part] = [rangeOf(subnet), rangeOf(cidr)];
  // A malformed pool is left for the engine to refuse, with its own message.
  if (!whole || !part) return [];
  const first = part.first > whole.first ? part.first : whole.first + 1n;
  const last = part.last < whole.last ? part.last : whole.last - 1n;
  // If the pool names no gateway, the engine uses the first address.
  const reserved = [gateway || addressAt(first, part.family), ...Object.values(auxAddresses)].map(canonicalAddress);
  return [{ cidr, first, last, start: first, family: part.family, reserved: new Set(reserved) }];
}

function readPools(configs: IpamPool[] | undefined): Pool[] {
  if (!configs) return [];
  if (!known.has(configs)) known.set(configs, configs.flatMap(readPool));
  return known.get(configs) ?? [];
}

/** Whether another IPAM driver, such as one for DHCP, chooses the addresses. */
function hasOwnIpam({ ipam }: NetworkAttachment): boolean {
  return (ipam?.driver ?? 'default') !== 'default';
}

/** The Compose declaration of a LAN. An `external` one may be declared in another stack's file. */
function declarationOf(state: State, network: NetworkAttachment): NetworkAttachment | undefined {
  if (!network.external) return isOnLan(network) ? network : undefined;
  const [declared] = state.network.lansByName.of(network.name).values();
  return declared;
}

/** The network as each node's engine has it, by node id. */
export function reportsOf(state: State, network: NetworkAttachment): ReadonlyMap<string, LanNetwork> {
  const isOther = network.external ? state.network.networks.get(network.name) : !isOnLan(network);
  return isOther ? new Map() : state.network.lanReports.of(network.name);
}

/** Whether tasks on different nodes share the network's addresses. A network with no `parent` ends at its node. */
export function isSharedLan(state: State, network: NetworkAttachment): boolean {
  if (network.external && state.network.networks.get(network.name)) return false;
  return Boolean(declarationOf(state, network)?.driverOptions?.parent) || reportsOf(state, network).size > 0;
}

/** The fallback subnet that a network has already, on a node or in a task's grants, or else the first unused one. */
function fallbackSubnetOf(state: State, name: string): string | undefined {
  const { lanReports, tasksBySpareSubnet } = state.network;
  const reports = [...lanReports.names()].flatMap((other) => [...lanReports.of(other).values()]);
  const usersOf = (subnet: string): string[] => [
    ...new Set(tasksBySpareSubnet.of(subnet).values()),
    ...reports.filter(({ pools }) => pools.some((pool) => pool.subnet === subnet)).map((report) => report.name),
  ];
  return (
    FALLBACK_SUBNETS.find((subnet) => usersOf(subnet).includes(name)) ??
    FALLBACK_SUBNETS.find((subnet) => usersOf(subnet).length === 0)
  );
}

function fallbackPools(state: State, name: string): Pool[] {
  const subnet = fallbackSubnetOf(state, name);
  const pools = readPool({ subnet: subnet ?? FALLBACK_SUBNETS[0] });
  // With no subnet left the pool is empty, and the task waits.
  return pools.map((pool) => ({ ...pool, isFallback: true, last: subnet ? pool.last : 0n }));
}

function reportedPools(reports: ReadonlyMap<string, LanNetwork>, report: LanNetwork): Pool[] {
  // An engine accepts no address from Berth in a subnet that it chose itself. An IPv6 prefix that no other engine has
  // may be such a subnet, and can't cause a clash, so it is left to its engine.
  const isElsewhere = ({ cidr }: Pool): boolean =>
    [...reports.values()].some((other) => other !== report && other.pools.some(({ subnet }) => overlaps(subnet, cidr)));
  return readPools(report.pools)
    .filter((pool) => (pool.family === 4 ? !report.isAutomatic : isElsewhere(pool)))
    .map((pool) => {
      const half = (pool.last - pool.first + 1n) / 2n;
      return { ...pool, start: pool.first + (half < LEFT_TO_ENGINES ? half : LEFT_TO_ENGINES) };
    });
}

/**
 * The pools for a task's addresses on a node. An address family has none if the Compose file fixes the address, or if
 * the engine chooses it.
 */
export function poolsOf(state: State, network: NetworkAttachment, nodeId?: string): Pool[] {
  const declared = declarationOf(state, network);
  if ((declared && hasOwnIpam(declared)) || (network.external && state.network.networks.get(network.name))) return [];
  const reports = reportsOf(state, network);
  const [report] = nodeId === undefined ? reports.values() : [reports.get(nodeId)];
  const pools = [...readPools(declared?.ipam?.pools)];
  const lacks = (family: 4 | 6): boolean => !pools.some((pool) => pool.family === family);
  if (report) pools.push(...reportedPools(reports, report).filter(({ family }) => lacks(family)));
  // An agent that reports no `lans` may have the network already, with a subnet that its engine chose.
  const isToBeCreated = !report && (nodeId === undefined || state.nodes.get(nodeId)?.fingerprint.lans !== undefined);
  if (isToBeCreated && lacks(4) && network.driverOptions?.parent && isOnLan(network))
    pools.push(...fallbackPools(state, network.name));
  return pools.filter(({ family }) => !(family === 4 ? network.ipv4Address : network.ipv6Address));
}

function find(pools: Pool[], accepts: (address: string) => boolean): Omit<PooledAddress, 'name'> | undefined {
  for (const { first, last, start, family, reserved, cidr, isFallback } of pools) {
    const size = last - first + 1n;
    for (let step = 0n; step < size; step++) {
      const address = addressAt(first + ((start - first + step) % size), family);
      if (!reserved.has(address) && accepts(address)) return { address, ...(isFallback && { subnet: cidr }) };
    }
  }
  return undefined;
}

/**
 * Picks an address of each family on each of the spec's networks that has a pool, or returns the network that is full.
 * If no address is free, a successor takes its predecessor's on the same node, so that a full pool can be updated.
 */
export function pickPooled(
  state: State,
  { container }: Spec,
  nodeId: string,
  taken: Claims,
): { pooled: PooledAddress[]; full?: NetworkAttachment } {
  const { tasksByLanAddress, specsByFixedAddress, containersByLanAddress } = state.network;
  const pooled: PooledAddress[] = [];
  const isOpen = (address: string): boolean =>
    specsByFixedAddress.of(address).size + containersByLanAddress.of(address).size === 0 &&
    !taken.has(poolClaim(address)) &&
    !pooled.some((own) => own.address === address);
  const isUnused = (address: string): boolean => tasksByLanAddress.of(address).size === 0 && isOpen(address);
  const isInherited = (address: string): boolean =>
    isOpen(address) && [...tasksByLanAddress.of(address).values()].every((task) => task.nodeId === nodeId);
  for (const network of container.networks ?? []) {
    const all = poolsOf(state, network, nodeId);
    for (const family of [4, 6]) {
      const pools = all.filter((pool) => pool.family === family);
      if (pools.length === 0) continue;
      const found = find(pools, isUnused) ?? find(pools, isInherited);
      if (!found) return { pooled, full: network };
      pooled.push({ name: network.name, ...found });
    }
  }
  return { pooled };
}
