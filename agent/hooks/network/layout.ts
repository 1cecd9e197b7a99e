import ipaddr from 'ipaddr.js';

// What the cluster network is called on a host, and the addresses that follow from a node's subnet.

export const BRIDGE = 'berth0';
export const TUNNEL = 'berth-vx';
/** In the families `ip` and `bridge`. */
export const TABLE = 'berth';
/** Docker gives a container the default route of the network whose name sorts first, unless another has IPv6 too. */
export const DOCKER_NETWORK = '0-berth';
/** In each container's own namespace. */
export const DOCKER_RESOLVER = '127.0.0.11';
/** On the gateway's address. Port 53 stays free for a service to publish. */
export const DNS_PORT = 17353;
/** Closed, on the gateway. A peer that is refused there knows that the tunnel works. */
export const PROBE_PORT = 17355;
/** Each firewall drops packets from DNS_PORT to one of these on the gateway, so a send that succeeds shows a flush. */
export const CANARY_PORTS = { nftables: 17353, iptables: 17354 } as const;

export function gatewayOf(subnet: string): string {
  const [a, b, c, d = 0] = ipaddr.IPv4.networkAddressFromCIDR(subnet).octets;
  return [a, b, c, d + 1].join('.');
}

/** A task's address as a packet mark. */
export function markOf(address: string): number {
  return Buffer.from(ipaddr.IPv4.parse(address).octets).readUInt32BE();
}

export function prefixOf(cidr: string): number {
  return ipaddr.IPv4.parseCIDR(cidr)[1];
}

export function within(address: string, cidr: string): boolean {
  return ipaddr.IPv4.isValidFourPartDecimal(address) && ipaddr.IPv4.parse(address).match(ipaddr.IPv4.parseCIDR(cidr));
}

export function isLoopback(address: string): boolean {
  return address === '::1' || within(address, '127.0.0.0/8');
}

/** Peers work it out for themselves, and a device that is made anew leaves no neighbour with a stale one. */
export function macOf(device: typeof BRIDGE | typeof TUNNEL, subnet: string): string {
  const bytes = [0x02, device === BRIDGE ? 0xbd : 0xbe, ...ipaddr.IPv4.parse(gatewayOf(subnet)).octets];
  return bytes.map((byte) => byte.toString(16).padStart(2, '0')).join(':');
}
