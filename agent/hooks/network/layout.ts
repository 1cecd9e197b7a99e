import ipaddr from 'ipaddr.js';

// The names and ports that the cluster network uses on a host, and the addresses derived from a node's subnet.

export const BRIDGE = 'berth0';
export const TUNNEL = 'berth-vx';
/** The tunnel's packets to a peer go through this device once the link to that peer is encrypted. */
export const WIREGUARD = 'berth-wg';
export const DEVICES = [BRIDGE, TUNNEL, WIREGUARD];
/** The label of a floating address on its interface. */
export const FLOATING_LABEL = 'berth-vip';
/** Holds the files of the processes that outlive the agent. */
export const RUN_FOLDER = '/run/berth-network';
/** It exists while the node has a floating address on its LAN. */
export const KEEPALIVED_CONFIG = `${RUN_FOLDER}/keepalived.conf`;
/** The name of Berth's nftables table, in the families `ip`, `ip6` and `bridge`. */
export const TABLE = 'berth';
/**
 * The name sorts first because Docker gives a container the default route of the network whose name sorts first, unless
 * another of its networks also has IPv6.
 */
export const DOCKER_NETWORK = '0-berth';
/** Docker's embedded DNS server, inside each container's own namespace. */
export const DOCKER_RESOLVER = '127.0.0.11';
/** The agent's DNS server listens here on the gateway address, so that port 53 stays free for a service to publish. */
export const DNS_PORT = 17353;
/** A closed port on the gateway. A peer that is refused there knows that the tunnel works. */
export const PROBE_PORT = 17355;
/** WireGuard's own socket. On the wire its packets have the tunnel's port, so a firewall needs only that one open. */
export const WIREGUARD_PORT = 17356;
/** The helper's DNS server, which gets a query in preference to the agent's. */
export const HELPER_DNS_PORT = 17357;
export const DNS_PORTS = [HELPER_DNS_PORT, DNS_PORT];
/** The helper's IPv6 listeners take the ports from here up. */
export const FIRST_RELAY_PORT = 17400;
/** The helper relays an IPv6 client's connection from an address in this range. */
export const RELAY_SOURCES = '127.128.0.0/9';
/**
 * Berth's rules in each firewall drop packets from DNS_PORT to one of these ports on the gateway. If such a send
 * succeeds, somebody has flushed that firewall.
 */
export const CANARY_PORTS = { nftables: 17353, iptables: 17354 } as const;

export function gatewayOf(subnet: string): string {
  const [a, b, c, d = 0] = ipaddr.IPv4.networkAddressFromCIDR(subnet).octets;
  return [a, b, c, d + 1].join('.');
}

export function wireguardAddressOf(subnet: string): string {
  return ipaddr.IPv4.broadcastAddressFromCIDR(subnet).toString();
}

/** An address as a 32-bit packet mark. */
export function markOf(address: string): number {
  return Buffer.from(ipaddr.IPv4.parse(address).octets).readUInt32BE();
}

export function netmaskOf(cidr: string): string {
  return ipaddr.IPv4.subnetMaskFromPrefixLength(prefixOf(cidr)).toString();
}

export function firstAddressOf(cidr: string): string {
  return ipaddr.IPv4.networkAddressFromCIDR(cidr).toString();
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

/**
 * The MAC address is derived from the subnet, so that peers can compute it, and so that recreating a device leaves no
 * stale entry in a neighbour's cache.
 */
export function macOf(device: typeof BRIDGE | typeof TUNNEL, subnet: string): string {
  const bytes = [0x02, device === BRIDGE ? 0xbd : 0xbe, ...ipaddr.IPv4.parse(gatewayOf(subnet)).octets];
  return bytes.map((byte) => byte.toString(16).padStart(2, '0')).join(':');
}
