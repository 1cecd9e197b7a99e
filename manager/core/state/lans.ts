import { LAN_DRIVERS, type NetworkAttachment } from '../../../shared/model/network.ts';
import { canonicalAddress } from '../../../shared/util/ip.ts';
import type { Spec, Task } from './records.ts';

// A task's networks and addresses on LANs, which here means networks whose driver is macvlan or ipvlan.

export function isOnLan({ driver }: NetworkAttachment): boolean {
  return LAN_DRIVERS.includes(driver ?? '');
}

/** A task's networks that are or may be LANs. An `external` network may be one, unless it is a cluster network. */
export function possibleLansOf({ spec, grants }: Pick<Task, 'spec' | 'grants'>): NetworkAttachment[] {
  const isShared = (name: string): boolean => grants?.network?.shared?.some((it) => it.name === name) ?? false;
  return spec.container.networks?.filter((net) => isOnLan(net) || (net.external && !isShared(net.name))) ?? [];
}

/** The IP and MAC addresses that the Compose file gives a task on one network. */
export function fixedOnLan({ container }: Spec, network: NetworkAttachment): string[] {
  const { networks = [], settings } = container;
  // A service's own `mac_address` applies to its first network. If the service is on the cluster network, that comes
  // first.
  const isFirst = networks[0] === network && networks.every(({ driver, external }) => driver || external);
  const { ipv4Address, ipv6Address, macAddress = isFirst ? settings?.macAddress : undefined } = network;
  return [ipv4Address, ipv6Address, macAddress].flatMap((address) => (address ? canonicalAddress(address) : []));
}

/** A task's IP addresses on LANs, whether fixed in the file or granted from a pool. */
export function lanAddressesOf(task: Pick<Task, 'spec' | 'grants'>): string[] {
  const pooled = task.grants?.network?.pooled ?? [];
  return possibleLansOf(task).flatMap(({ name, ipv4Address, ipv6Address }) => [
    ...(ipv4Address ? [ipv4Address] : []),
    ...pooled.filter((it) => it.name === name).map(({ address }) => address),
    ...(ipv6Address ? [canonicalAddress(ipv6Address)] : []),
  ]);
}

/** All the addresses that a task claims on LANs: its IP addresses and its fixed MAC addresses. */
export function lanClaimsOf(task: Pick<Task, 'spec' | 'grants'>): string[] {
  return [...new Set([...lanAddressesOf(task), ...possibleLansOf(task).flatMap((net) => fixedOnLan(task.spec, net))])];
}
