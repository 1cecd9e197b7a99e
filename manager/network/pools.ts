import { Cidr } from '../../shared/cluster-network.ts';
import type { NetworkAttachment } from '../../shared/model/network.ts';
import { type Claims, poolClaim } from '../state/claims.ts';
import { isOnLan, type PooledAddress } from '../state/network.ts';
import type { Spec } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { blockOf, dotted } from './addresses.ts';

// A macvlan or ipvlan network is one LAN under many engines, each of which would hand out the same addresses.

export interface Pool {
  cidr: string;
  first: number;
  last: number;
  reserved: Set<string | undefined>;
}

const known = new WeakMap<NetworkAttachment, Pool[]>();

/** Another IPAM driver, such as one for DHCP, chooses for itself. */
export function hasOwnIpam({ ipam }: NetworkAttachment): boolean {
  return (ipam?.driver ?? 'default') !== 'default';
}

function readPools({ ipam }: NetworkAttachment): Pool[] {
  return (ipam?.pools ?? []).flatMap(({ subnet = '', ipRange, gateway, auxAddresses = {} }) => {
    const cidr = ipRange || subnet;
    // The engine refuses what is malformed, in its own words.
    if (!Cidr.safeParse(subnet).success || !Cidr.safeParse(cidr).success) return [];
    const [whole, part] = [blockOf(subnet), blockOf(cidr)];
    const first = Math.max(part.first, whole.first + 1);
    const last = Math.min(part.first + part.size - 1, whole.first + whole.size - 2);
    // Given no gateway, the engine takes the first address for it.
    return [{ cidr, first, last, reserved: new Set([gateway || dotted(first), ...Object.values(auxAddresses)]) }];
  });
}

export function declaredPools(network: NetworkAttachment): Pool[] {
  if (!isOnLan(network) || hasOwnIpam(network)) return [];
  if (!known.has(network)) known.set(network, readPools(network));
  return known.get(network) ?? [];
}

/** None: the task has a fixed address there, or the engine chooses. An `external` one may be another stack's. */
export function poolsOf(state: State, network: NetworkAttachment): Pool[] {
  if (network.ipv4Address) return [];
  if (!network.external) return declaredPools(network);
  const [declared] = state.network.lansByName.of(network.name).values();
  return declared && !state.network.networks.get(network.name) ? declaredPools(declared) : [];
}

function find(pools: Pool[], accepts: (address: string) => boolean): string | undefined {
  for (const { first, last, reserved } of pools) {
    for (let number = first; number <= last; number++) {
      const address = dotted(number);
      if (!reserved.has(address) && accepts(address)) return address;
    }
  }
  return undefined;
}

/**
 * An address on each of the spec's networks that has a pool, or else the network that is full. With none free, a
 * successor takes that of the task that it waits for on the same node, or a full pool could never be updated.
 */
export function pickPooled(
  state: State,
  { container }: Spec,
  nodeId: string,
  taken: Claims,
): { pooled: PooledAddress[]; full?: NetworkAttachment } {
  const { tasksByLanAddress, specsByFixedAddress } = state.network;
  const pooled: PooledAddress[] = [];
  const isOpen = (address: string): boolean =>
    specsByFixedAddress.of(address).size === 0 &&
    !taken.has(poolClaim(address)) &&
    !pooled.some((own) => own.address === address);
  const isUnused = (address: string): boolean => tasksByLanAddress.of(address).size === 0 && isOpen(address);
  const isInherited = (address: string): boolean =>
    isOpen(address) && [...tasksByLanAddress.of(address).values()].every((task) => task.nodeId === nodeId);
  for (const network of container.networks ?? []) {
    const pools = poolsOf(state, network);
    if (pools.length === 0) continue;
    const address = find(pools, isUnused) ?? find(pools, isInherited);
    if (address === undefined) return { pooled, full: network };
    pooled.push({ name: network.name, address });
  }
  return { pooled };
}
