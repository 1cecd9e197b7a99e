// The engine's networks that put containers on the host's LAN, and the addresses that are in use there.
import type Docker from 'dockerode';
import { LAN_DRIVERS, type LanAddress, type LanNetwork } from '../../shared/model/network.ts';
import { overlaps } from '../../shared/util/ip.ts';
import type { DockerClient } from './client.ts';
import type { Owner } from './engine.ts';
import { identityOf } from './labels.ts';

type IpamConfig = NonNullable<Docker.IPAM['Config']>[number];

/** The subnets that the engine picks from its built-in address pools for a network that is created without one. */
const DEFAULT_SUBNET = /^(172\.(1[7-9]|2\d|3[01])\.0\.0\/16|192\.168\.\d+\.0\/20)$/;

/**
 * Guesses whether the engine picked a subnet by itself, which it doesn't record. If a user's subnet looks the same, the
 * only harm is that the network's tasks stay on one node.
 */
function isEnginesChoice(
  { Subnet = '', IPRange, Gateway }: IpamConfig,
  isInOwnPools: (subnet: string) => boolean,
): boolean {
  const hasFirstAsGateway = Gateway?.split('/')[0] === Subnet.replace(/\.0\/\d+$/, '.1');
  return !IPRange && hasFirstAsGateway && (DEFAULT_SUBNET.test(Subnet) || isInOwnPools(Subnet));
}

/** The addresses in use on a network that the manager can't know of, because it did not assign them. */
async function addressesOn(
  api: DockerClient,
  network: Docker.NetworkInspectInfo,
  owner?: Owner,
): Promise<LanAddress[]> {
  // A container that is starting is among the network's endpoints before the list of containers shows its address.
  const endpoints = (await api.inspectNetwork(network.Id))?.Containers ?? {};
  const containers = await api.listContainers({ network: [network.Name] });
  return containers.flatMap(({ Id, Names, Labels, NetworkSettings }) => {
    const container = Names[0]?.slice(1) ?? Id;
    const taskId = owner && identityOf(container, Labels, owner)?.taskId;
    const asked = NetworkSettings.Networks[network.Name]?.IPAMConfig;
    const fixed: (string | undefined)[] = [asked?.IPv4Address, asked?.IPv6Address];
    const live = endpoints[Id];
    const held = live ? [live.IPv4Address, live.IPv6Address].map((cidr) => cidr.split('/')[0]) : fixed;
    const unknown = taskId ? held.filter((address) => !fixed.includes(address)) : [...held, live?.MacAddress];
    return unknown.flatMap((address) => (address ? { address, container, taskId, isStopped: !live || undefined } : []));
  });
}

/** The engine's macvlan and ipvlan networks that reach beyond its host. */
export async function lansOf(
  api: DockerClient,
  ownPools: { Base: string; Size: number }[],
  owner?: Owner,
): Promise<LanNetwork[]> {
  const all = await api.listNetworks({ driver: [...LAN_DRIVERS] });
  const isInOwnPools = (subnet: string): boolean =>
    ownPools.some(({ Base, Size }) => subnet.endsWith(`/${Size}`) && overlaps(Base, subnet));
  const lans: LanNetwork[] = [];
  for (const network of all) {
    if (!network.Options?.parent && !network.ConfigFrom?.Network) continue;
    const isDefaultIpam = (network.IPAM?.Driver || 'default') === 'default';
    const configs = (isDefaultIpam && network.IPAM?.Config) || [];
    lans.push({
      name: network.Name,
      pools: configs.map(({ Subnet, IPRange, Gateway, AuxiliaryAddresses }) => ({
        subnet: Subnet,
        ipRange: IPRange,
        gateway: Gateway?.split('/')[0],
        auxAddresses: AuxiliaryAddresses as Record<string, string> | undefined,
      })),
      isAutomatic: configs.some((config) => isEnginesChoice(config, isInOwnPools)) || undefined,
      addresses: (await addressesOn(api, network, owner)).sort((a, b) => (a.address < b.address ? -1 : 1)),
    });
  }
  return lans.sort((a, b) => (a.name < b.name ? -1 : 1));
}
