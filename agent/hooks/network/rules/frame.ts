// The fixed part of Berth's nftables table. ruleset.ts fills its sets and maps.
import { LEASE_PORT } from '../../../../shared/model/lease.ts';
import type { NetworkSettings } from '../../../../shared/protocol/network.ts';
import {
  BRIDGE,
  CANARY_PORTS,
  DNS_PORT,
  DNS_PORTS,
  firstAddressOf,
  gatewayOf,
  markOf,
  netmaskOf,
  PROBE_PORT,
  RELAY_SOURCES,
  TABLE,
  TUNNEL,
  WIREGUARD,
  WIREGUARD_PORT,
} from '../layout.ts';

const TCP_IP_HEADER_BYTES = 40;
/**
 * systemd-resolved's addresses. They don't make port 53 busy, and a service that publishes 53 doesn't get their
 * queries.
 */
export const STUB_RESOLVERS = ['127.0.0.53', '127.0.0.54'];

/** Adds the table first, so that deleting it is no error if it doesn't exist. */
export function dropTable(family: 'ip' | 'ip6' | 'bridge'): string {
  return `add table ${family} ${TABLE}\ndelete table ${family} ${TABLE}`;
}

/**
 * Rules that send a DNS query to the first of the node's servers that is listening. `socket` looks for a listener on
 * the packet's own port, so the port is changed for that test and then changed back. With no listener, the query goes
 * on to the task's fallback resolver.
 */
function toListener(protocol: string, gateway: string): string {
  const restore = `${protocol} dport set 53`;
  const rulesFor = (port: number): string =>
    `${protocol} dport 53 ${protocol} dport set ${port} socket transparent 0 ${restore} dnat to ${gateway}:${port}
    ${protocol} dport ${port} ${restore}`;
  return DNS_PORTS.map(rulesFor).join('\n    ');
}

/** WireGuard's packets start with their type, 1 to 4, and VXLAN's with 8. */
const IS_WIREGUARD = '@th,64,8 1-4';

/**
 * Chains that let WireGuard share the tunnel's port. The port is changed after the host's firewall has seen an incoming
 * packet, and before it sees an outgoing one.
 */
function sharedPortChains(port: number): string {
  return `chain to_wireguard {
    type filter hook input priority 200;
    udp dport ${port} ${IS_WIREGUARD} udp dport set ${WIREGUARD_PORT}
  }
  chain from_wireguard {
    type filter hook output priority -300;
    udp sport ${WIREGUARD_PORT} udp sport set ${port}
  }`;
}

/** The input rules that say which of the tunnel's packets the node accepts. */
function tunnelInput({ port, encryption }: NetworkSettings, ownAddress: string | undefined): string {
  const rules = [
    `iifname "${WIREGUARD}" udp dport ${port} accept`,
    `iifname "${WIREGUARD}" drop`,
    encryption && `udp dport ${port} ${IS_WIREGUARD} accept`,
    encryption === 'required' && `udp dport ${port} drop`,
    `udp dport ${port} ip saddr != @nodes drop`,
    ownAddress && `udp dport ${port} ip daddr != ${ownAddress} drop`,
  ];
  return rules.filter(Boolean).join('\n    ');
}

/**
 * Commands that replace the table with everything that doesn't depend on peers, services or tasks. `ownAddress` is
 * where the tunnel's packets arrive, and is undefined behind a NAT. Every packet passes `guard` and `forward`, so their
 * rules do cheap comparisons before any set look-up.
 */
export function frame(settings: NetworkSettings, ownAddress: string | undefined): string {
  const { range, serviceRange, subnet, port, mtu, encryption } = settings;
  const gateway = gatewayOf(subnet);
  const mss = mtu - TCP_IP_HEADER_BYTES;
  const [bridge, tunnel] = [`"${BRIDGE}"`, `"${TUNNEL}"`];
  const ours = `{ ${bridge}, ${tunnel} }`;
  const isPublished = `ct status dnat ct original ip daddr != ${serviceRange}`;
  const dnsPorts = `{ ${DNS_PORTS.join(', ')} }`;
  // A peer's mark is its gateway address, which sets it apart from the marks of other programs.
  const isPeer = `mark & ${markOf(netmaskOf(range))} == ${markOf(firstAddressOf(range))}`;
  const fromIpv6 = `ip saddr ${RELAY_SOURCES} snat to ip saddr & 0.255.255.255 | 241.0.0.0`;
  return `${dropTable('ip')}
table ip ${TABLE} {
  set nodes { type ipv4_addr; }
  set gateways { type ipv4_addr; }
  set own_tasks { type ipv4_addr; }
  set internal { type ipv4_addr; }
  set hairpin { type ipv4_addr . ipv4_addr; }
  set asks_host { type ipv4_addr; }
  map resolvers { type ipv4_addr : ipv4_addr; }
  map callers { type ipv4_addr : verdict; }
  map broadcasters { type ipv4_addr : verdict; }
  map services { type ipv4_addr : verdict; }
  map peer_marks { type ether_addr : mark; }
  map peer_subnets { type ipv4_addr : verdict; }
  map ports { type inet_proto . inet_service : verdict; }

  chain guard {
    type filter hook prerouting priority -300;
    # route_localnet would otherwise let these packets reach what listens on the host's loopback.
    ip daddr 127.0.0.0/8 iifname ${ours} drop
    ip saddr 127.0.0.0/8 iifname ${ours} drop
    ip saddr != ${subnet} iifname ${bridge} drop
    ip saddr ${gateway} iifname ${bridge} drop
  }

  # A client outside the range keeps its address, so the replies have to go back through the node that it connected to.
  # That node's mark selects a routing table.
  chain return_path {
    type filter hook prerouting priority -150;
    iifname ${tunnel} ip saddr != ${range} ct direction original ct mark set ether saddr map @peer_marks meta mark set ct mark
    iifname ${bridge} ct direction reply ct ${isPeer} meta mark set ct mark
  }
  ${encryption ? sharedPortChains(port) : ''}

  chain lookup {
    ${toListener('udp', gateway)}
    ${toListener('tcp', gateway)}
    ip saddr @asks_host meta l4proto . th dport vmap @ports
    dnat to ip saddr map @resolvers
    meta l4proto { tcp, udp } dnat to ${gateway}:${DNS_PORT}
  }
  # Before Docker's rules, which would give these queries to a container that publishes port 53.
  chain names {
    type nat hook prerouting priority -110;
    iifname ${bridge} ip daddr ${gateway} meta l4proto { tcp, udp } th dport 53 goto lookup
  }

  chain published {
    ip daddr { ${STUB_RESOLVERS.join(', ')} } return
    meta l4proto . th dport vmap @ports
  }
  # After Docker's rules, so that a port that Docker publishes stays Docker's.
  chain arriving {
    type nat hook prerouting priority -90;
    iifname ${bridge} ip daddr vmap @services
    fib daddr type local goto published
  }
  chain from_host {
    type nat hook output priority -90;
    ip daddr vmap @services
    fib daddr type local goto published
  }
  # Where a client's address can't be kept, it gets one from 240.0.0.0/4, which no rule for private ranges allows.
  chain hide_client {
    ${fromIpv6}
    snat to ${gateway.replace(/^\d+/, '240')}
  }
  # Each peer's chain keeps the client's address if it can. An older peer has no chain.
  chain to_peer {
    ip saddr != ${RELAY_SOURCES} fib saddr type local return
    ip daddr & ${netmaskOf(subnet)} vmap @peer_subnets
  }
  chain leaving {
    type nat hook postrouting priority 90;
    oifname ${tunnel} ip saddr != ${range} jump to_peer
    oifname ${bridge} ${fromIpv6}
    oifname ${tunnel} ip saddr != ${subnet} snat to ${gateway}
    oifname ${tunnel} ${isPublished} snat to ${gateway}
    oifname ${bridge} ip saddr 127.0.0.0/8 snat to ${gateway}
    ip saddr . ip daddr @hairpin snat to ${gateway}
    ip saddr ${subnet} oifname != { ${bridge}, ${tunnel}, "lo" } masquerade
  }

  chain refuse {
    meta l4proto tcp reject with tcp reset
    iifname ${tunnel} udp dport ${LEASE_PORT} accept
    reject
  }
  # The bridge family's table marks each copy of a multicast or broadcast with its receiver's address.
  chain flooded {
    iifname ${bridge} ip saddr vmap @broadcasters
    drop
  }
  chain reach {
    meta pkttype { broadcast, multicast } oifname ${bridge} goto flooded
    # The mark has done its job, and must not steer the tunnel's own packets.
    meta ${isPeer} meta mark set 0
    # A running task keeps the MTU that it started with.
    oifname ${tunnel} tcp flags & syn == syn tcp option maxseg size > ${mss} tcp option maxseg size set ${mss}
    ct state established,related accept
    # The answer to a broadcast ping belongs to no connection.
    iifname ${bridge} oifname ${bridge} icmp type echo-reply ip saddr vmap @callers
    ct state invalid drop
    iifname ${bridge} ip saddr != @own_tasks drop
    iifname ${tunnel} oifname != ${bridge} drop
    ip saddr @internal ip daddr != ${range} drop
    ip saddr @internal ${isPublished} drop
    iifname ${bridge} ip daddr ${serviceRange} goto refuse
    ${isPublished} accept
    iifname ${tunnel} ip saddr @gateways accept
    iifname ${tunnel} ct ${isPeer} accept
    iifname ${bridge} oifname != ${ours} accept
    iifname ${ours} ip saddr vmap @callers
    # Drop and don't reject, so that a caller that this node hasn't heard of yet gets through when it retransmits.
    drop
  }
  chain forward {
    type filter hook forward priority -10;
    # After masquerading, a container's packet to a peer's tunnel would look as if this node had sent it.
    udp dport ${port} ip daddr @nodes ip saddr != @nodes drop
    iifname "${WIREGUARD}" drop
    oifname "${WIREGUARD}" drop
    iifname ${bridge} goto reach
    oifname ${bridge} goto reach
    iifname ${tunnel} goto reach
    oifname ${tunnel} goto reach
  }
  chain input {
    type filter hook input priority -10;
    ${tunnelInput(settings, ownAddress)}
    # Answered here, so that no other firewall on the host can make the node look unreachable.
    iifname ${tunnel} tcp dport ${PROBE_PORT} reject with tcp reset
    ip daddr ${gateway} meta l4proto { tcp, udp } th dport ${dnsPorts} iifname ${bridge} accept
    ip daddr ${gateway} meta l4proto { tcp, udp } th dport ${dnsPorts} iifname != "lo" drop
    ip saddr @internal ct state != { established, related } drop
  }
  chain output {
    type filter hook output priority -10;
    ip daddr ${gateway} udp sport ${DNS_PORT} udp dport ${CANARY_PORTS.nftables} drop
    ip daddr ${serviceRange} goto refuse
  }
}`;
}
