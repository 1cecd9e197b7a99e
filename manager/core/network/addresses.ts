import { InputError } from '../../../shared/util/errors.ts';
import { rangeOf } from '../../../shared/util/ip.ts';
import { type AddressPlan, addressKey, type Subnet } from '../state/network.ts';
import type { State } from '../state/state.ts';

// Divides the cluster network's IPv4 range into a subnet for each node and a range of virtual addresses for services,
// and allocates from them.

/**
 * Avoids the default ranges of Docker, Swarm, Podman, k3s, kubeadm, flannel and Tailscale. It has room for 960 nodes.
 */
const DEFAULT_RANGE = '10.212.0.0/14';
const DEFAULT_NODE_PREFIX = 24;
/**
 * The same number as the manager's port. Swarm and flannel, which may share a host, use VXLAN's usual 4789 and 8472.
 */
export const DEFAULT_TUNNEL_PORT = 7373;
/** Ethernet, IPv4, UDP and VXLAN headers. */
const TUNNEL_OVERHEAD_BYTES = 50;
/** WireGuard over IPv4 takes 60 bytes. Its usual allowance of 80 also fits a PPPoE line between two nodes. */
const ENCRYPTION_OVERHEAD_BYTES = 80;
export const USUAL_MTU = 1500;
/** A subnet's first two addresses are its own and the gateway's. Its last is reserved too, for the WireGuard device. */
const RESERVED_FIRST = 2;

/** An IPv4 CIDR block, with its first address as a number. */
export interface Block {
  first: number;
  size: number;
  prefix: number;
}

/** Not `addressAt`: this runs for every task, and arithmetic on bigints is many times slower. */
export function dotted(address: number): string {
  return `${address >>> 24}.${(address >>> 16) & 255}.${(address >>> 8) & 255}.${address & 255}`;
}

export function blockOf(cidr: string): Block {
  const range = rangeOf(cidr);
  if (range?.family !== 4) throw new InputError(`${cidr} is not an IPv4 range`);
  const size = Number(range.last - range.first) + 1;
  return { first: Number(range.first), size, prefix: 32 - Math.log2(size) };
}

export function cidrOf({ first, prefix }: Pick<Block, 'first' | 'prefix'>): string {
  return `${dotted(first)}/${prefix}`;
}

export function covers(outer: Block, inner: Block): boolean {
  return outer.first <= inner.first && inner.first + inner.size <= outer.first + outer.size;
}

export function overlap(a: Block, b: Block): boolean {
  return covers(a, b) || covers(b, a);
}

/** Services get the last sixteenth of the range, or one node's share if that is larger. */
export function newPlan(range: string, nodePrefix: number, port: number): AddressPlan {
  const { first, size, prefix: rangePrefix } = blockOf(range);
  const prefix = Math.min(nodePrefix, rangePrefix + 4);
  const serviceRange = cidrOf({ first: first + size - 2 ** (32 - prefix), prefix });
  return { range, serviceRange, nodePrefix, port, nextSubnet: 0, nextService: 0 };
}

const DEFAULT_PLAN = newPlan(DEFAULT_RANGE, DEFAULT_NODE_PREFIX, DEFAULT_TUNNEL_PORT);

export function planOf(state: State): AddressPlan {
  return state.network.plans.get('this') ?? DEFAULT_PLAN;
}

/** How many nodes can have a subnet. */
export function nodeCapacity({ range, serviceRange, nodePrefix }: AddressPlan): number {
  return (blockOf(range).size - blockOf(serviceRange).size) / 2 ** (32 - nodePrefix);
}

export function serviceCapacity({ serviceRange }: AddressPlan): number {
  return blockOf(serviceRange).size - 2;
}

export function addressesPerNode({ nodePrefix }: AddressPlan): number {
  return 2 ** (32 - nodePrefix) - RESERVED_FIRST - 1;
}

/** Three addresses are held back for successors, so that a full node can still be updated in place. */
export function tasksPerNode(plan: AddressPlan): number {
  return addressesPerNode(plan) - 3;
}

export function tunnelMtu(state: State): number {
  const mtus = [...state.network.subnetsByMtu.names()].map(Number);
  const { encryption = 'off' } = planOf(state);
  const overheadBytes = TUNNEL_OVERHEAD_BYTES + (encryption === 'off' ? 0 : ENCRYPTION_OVERHEAD_BYTES);
  return (mtus.length > 0 ? Math.min(...mtus) : USUAL_MTU) - overheadBytes;
}

/** The first free index below `count`, searching from `start` and wrapping around. */
function search(start: number, count: number, isFree: (index: number) => boolean): number | undefined {
  for (let step = 0; step < count; step++) if (isFree((start + step) % count)) return (start + step) % count;
  return undefined;
}

export function takeSubnet(state: State): string | undefined {
  const plan = planOf(state);
  const { subnets, subnetsByCidr, plans } = state.network;
  if (subnets.size >= nodeCapacity(plan)) return undefined;
  const [range, services, size] = [blockOf(plan.range), blockOf(plan.serviceRange), 2 ** (32 - plan.nodePrefix)];
  const at = (index: number): Block => ({ first: range.first + index * size, size, prefix: plan.nodePrefix });
  const isFree = (index: number): boolean => !covers(services, at(index)) && !subnetsByCidr.has(cidrOf(at(index)));
  // The last subnet ends in the range's broadcast address, which no WireGuard device can have.
  const index = search(plan.nextSubnet, range.size / size - 1, isFree);
  if (index === undefined) return undefined;
  plans.put({ ...plan, nextSubnet: index + 1 });
  return cidrOf(at(index));
}

export function takeServiceAddress(state: State): string | undefined {
  const plan = planOf(state);
  const { first } = blockOf(plan.serviceRange);
  const at = (index: number): string => dotted(first + 1 + index);
  const isFree = (index: number): boolean => !state.network.listingsByAddress.has(at(index));
  const index = search(plan.nextService, serviceCapacity(plan), isFree);
  if (index === undefined) return undefined;
  state.network.plans.put({ ...plan, nextService: index + 1 });
  return at(index);
}

/**
 * A free address in a node's subnet. Recently freed addresses come last, because clients and connection tracking may
 * still associate them with the task that had them.
 */
export function freeTaskAddress(state: State, { nodeId, cidr, freed }: Subnet): string | undefined {
  const held = state.network.holdersByNode.of(nodeId);
  // Not `blockOf`: this runs for every task, and a full parse makes a large deploy about 40% slower.
  const first = addressKey(cidr);
  const at = (index: number): number => (first + RESERVED_FIRST + index) | 0;
  const isFresh = (index: number): boolean => !held.has(at(index)) && !freed.includes(dotted(at(index)));
  // A subnet fills from the bottom, so its first gap is usually at `held.size`.
  const index = search(held.size, addressesPerNode(planOf(state)), isFresh);
  return index === undefined ? freed.find((address) => !held.has(addressKey(address))) : dotted(at(index));
}
