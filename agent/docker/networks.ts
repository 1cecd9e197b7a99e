import type { NetworkAttachment } from '../../shared/model/network.ts';
import type { Owner } from './engine.ts';
import { ownerLabels } from './labels.ts';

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
