import type { NetworkAttachment } from '../../../shared/model/network.ts';
import type { Assignment } from '../../../shared/model/task.ts';
import { networksOf, type Owner } from '../engine.ts';
import { ownerLabels } from './labels.ts';

/** The one that a container is created on. Engines below 25 take a MAC address for that one alone. */
export function firstNetworkOf(task: Assignment): NetworkAttachment | undefined {
  const networks = networksOf(task);
  return networks.find(({ macAddress }) => macAddress) ?? networks[0];
}

export function endpointOf(network: NetworkAttachment, { container: { settings } }: Assignment): object {
  const { name, aliases, ipv4Address, ipv6Address, linkLocalIps, macAddress } = network;
  // The engine refuses aliases on its built-in networks.
  if (['bridge', 'host', 'none'].includes(name)) return {};
  const addresses = { IPv4Address: ipv4Address, IPv6Address: ipv6Address, LinkLocalIPs: linkLocalIps };
  return {
    Aliases: aliases,
    Links: settings?.externalLinks,
    IPAMConfig: ipv4Address || ipv6Address || linkLocalIps ? addresses : undefined,
    MacAddress: macAddress,
  };
}

/** The body of `POST /networks/create`. */
export function networkRequest(network: NetworkAttachment, stack: string, owner: Owner): object {
  const { name, driver = 'bridge', ipam } = network;
  return {
    Name: name,
    Driver: driver,
    CheckDuplicate: true,
    Internal: network.internal,
    EnableIPv6: network.enableIpv6,
    Options: network.driverOptions,
    Labels: { ...network.labels, ...ownerLabels(owner), 'berth.stack': stack },
    IPAM: ipam && {
      Driver: ipam.driver ?? 'default',
      Options: ipam.options,
      Config: ipam.pools.map(({ subnet, ipRange, gateway, auxAddresses }) => ({
        Subnet: subnet,
        IPRange: ipRange,
        Gateway: gateway,
        AuxiliaryAddresses: auxAddresses,
      })),
    },
  };
}
