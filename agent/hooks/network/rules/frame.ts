// The fixed part of Berth's nftables table. ruleset.ts fills its sets and maps.
import type { NetworkSettings } from '../../../../shared/protocol/network.ts';
import { BRIDGE, CANARY_PORTS, DNS_PORT, gatewayOf, TABLE, TUNNEL } from '../layout.ts';

const TCP_IP_HEADER_BYTES = 40;
/**
 * systemd-resolved's addresses. They don't make port 53 busy, and a service that publishes 53 doesn't get their
 * queries.
 */
export const STUB_RESOLVERS = ['127.0.0.53', '127.0.0.54'];

/** Adds the table first, so that deleting it is no error if it doesn't exist. */
export function dropTable(family: 'ip' | 'bridge'): string {
  return `add table ${family} ${TABLE}\ndelete table ${family} ${TABLE}`;
}

/**
 * Rules that send a DNS query to the agent if it is listening. `socket` looks for a listener on the packet's own port,
 * so the port is changed for that test and then changed back. Otherwise the query goes on to the task's fallback
 * resolver.
 */
function toAgent(protocol: string, gateway: string): string {
  const restore = `${protocol} dport set 53`;
  return `${protocol} dport 53 ${protocol} dport set ${DNS_PORT} socket transparent 0 ${restore} dnat to ${gateway}:${DNS_PORT}
    ${protocol} dport ${DNS_PORT} ${restore}`;
}

/**
 * Commands that replace the table with everything that doesn't depend on peers, services or tasks. `ownAddress` is
 * where the tunnel's packets arrive, and is undefined behind a NAT. Every packet passes `guard` and `forward`, so their
 * rules do cheap comparisons before any set look-up.
 */
export function frame(settings: NetworkSettings, ownAddress: string | undefined): string {
  const { range, serviceRange, subnet, port, mtu } = settings;
  const gateway = gatewayOf(subnet);
  const mss = mtu - TCP_IP_HEADER_BYTES;
  const [bridge, tunnel] = [`"${BRIDGE}"`, `"${TUNNEL}"`];
  const ours = `{ ${bridge}, ${tunnel} }`;
  const isPublished = `ct status dnat ct original ip daddr != ${serviceRange}`;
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
  map ports { type inet_proto . inet_service : verdict; }

  chain guard {
    type filter hook prerouting priority -300;
    # route_localnet would otherwise let these packets reach what listens on the host's loopback.
    ip daddr 127.0.0.0/8 iifname ${ours} drop
    ip saddr 127.0.0.0/8 iifname ${ours} drop
    ip saddr != ${subnet} iifname ${bridge} drop
    ip saddr ${gateway} iifname ${bridge} drop
  }

  chain lookup {
    ${toAgent('udp', gateway)}
    ${toAgent('tcp', gateway)}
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
  chain leaving {
    type nat hook postrouting priority 90;
    oifname ${tunnel} ip saddr != ${subnet} snat to ${gateway}
    oifname ${tunnel} ${isPublished} snat to ${gateway}
    oifname ${bridge} ip saddr 127.0.0.0/8 snat to ${gateway}
    ip saddr . ip daddr @hairpin snat to ${gateway}
    ip saddr ${subnet} oifname != { ${bridge}, ${tunnel}, "lo" } masquerade
  }

  chain refuse {
    meta l4proto tcp reject with tcp reset
    reject
  }
  # The bridge family's table marks each copy of a multicast or broadcast with its receiver's address.
  chain flooded {
    iifname ${bridge} ip saddr vmap @broadcasters
    drop
  }
  chain reach {
    meta pkttype { broadcast, multicast } oifname ${bridge} goto flooded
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
    iifname ${bridge} oifname != ${ours} accept
    iifname ${ours} ip saddr vmap @callers
    # Drop and don't reject, so that a caller that this node hasn't heard of yet gets through when it retransmits.
    drop
  }
  chain forward {
    type filter hook forward priority -10;
    # After masquerading, a container's packet to a peer's tunnel would look as if this node had sent it.
    udp dport ${port} ip daddr @nodes ip saddr != @nodes drop
    iifname ${bridge} goto reach
    oifname ${bridge} goto reach
    iifname ${tunnel} goto reach
    oifname ${tunnel} goto reach
  }
  chain input {
    type filter hook input priority -10;
    udp dport ${port} ip saddr != @nodes drop
    ${ownAddress ? `udp dport ${port} ip daddr != ${ownAddress} drop` : ''}
    ip daddr ${gateway} meta l4proto { tcp, udp } th dport ${DNS_PORT} iifname ${bridge} accept
    ip daddr ${gateway} meta l4proto { tcp, udp } th dport ${DNS_PORT} iifname != "lo" drop
    ip saddr @internal ct state != { established, related } drop
  }
  chain output {
    type filter hook output priority -10;
    ip daddr ${gateway} udp sport ${DNS_PORT} udp dport ${CANARY_PORTS.nftables} drop
    ip daddr ${serviceRange} goto refuse
  }
}`;
}
