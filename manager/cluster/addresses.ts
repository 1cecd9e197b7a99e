import { type NetworkInterfaceInfo, networkInterfaces } from 'node:os';

/** Bridges and links of containers and VMs on this host. Every other host has the same addresses on its own. */
const LOCAL_ONLY = /^(docker|br-[0-9a-f]{12}$|veth|virbr|cni|flannel|berth)/;
/** What VirtualBox and QEMU give every guest behind their NAT, as a Vagrant box's first interface. */
const GUEST_NAT_ADDRESS = '10.0.2.15';

export function isEveryAddress(host: string): boolean {
  return host === '' || host === '0.0.0.0' || host === '::';
}

/** The addresses at which other hosts may reach this one, the likeliest first. Clients try them all. */
export function reachableHosts(
  listenHost: string,
  interfaces: NodeJS.Dict<NetworkInterfaceInfo[]> = networkInterfaces(),
): string[] {
  if (!isEveryAddress(listenHost)) return [listenHost];
  const usable = Object.entries(interfaces)
    .flatMap(([name, addresses]) => (LOCAL_ONLY.test(name) ? [] : (addresses ?? [])))
    .filter(({ internal, address }) => !internal && !/^(fe80:|169\.254\.)/.test(address));
  const v4 = usable.filter(({ family }) => family === 'IPv4');
  const hosts = (v4.length > 0 || listenHost === '0.0.0.0' ? v4 : usable).map(({ address }) => address);
  hosts.sort((a, b) => Number(a === GUEST_NAT_ADDRESS) - Number(b === GUEST_NAT_ADDRESS));
  return hosts.length > 0 ? hosts : ['127.0.0.1'];
}
