// The bridge, the VXLAN tunnel and the routes to peers, managed with `ip` and `bridge`.
import { writeFile } from 'node:fs/promises';
import type { NetworkSettings, Peer } from '../../../../shared/protocol/network.ts';
import { BRIDGE, gatewayOf, macOf, prefixOf, TUNNEL } from '../layout.ts';
import { deviceNames, kernelText, type Route, routesIn, routeTable } from './host.ts';
import { batch, run, unlessRefused } from './programs.ts';

const VXLAN_ID = 7373;
const PROXY_ARP = `conf/${BRIDGE}/proxy_arp`;
/** These settings affect only Berth's own devices. */
const SYSCTLS = {
  // Needed for published ports on localhost. The table's `guard` chain drops the unwanted packets that this lets in.
  [`conf/${BRIDGE}/route_localnet`]: 1,
  [`conf/${TUNNEL}/route_localnet`]: 1,
  // Tasks treat the whole range as on-link, so with proxy ARP they reach it wherever their default route points.
  [`neigh/${BRIDGE}/proxy_delay`]: 0,
  [PROXY_ARP]: 1,
};

export interface Link {
  ifindex: number;
  ifname: string;
  mtu: number;
  address?: string;
  ifalias?: string;
  master?: string;
  /** For a veth, the index of its other end. */
  link_index?: number;
  addr_info?: { family?: string; local?: string }[];
  linkinfo?: { info_data?: { port?: number; local?: string }; info_slave_data?: { hairpin?: boolean } };
}

export async function links(): Promise<Link[]> {
  return JSON.parse(await run('ip', ['-json', '-details', 'address', 'show']));
}

function addressCommands(link: Link | undefined, device: string, gateway: string, prefix: number): string[] {
  if (link?.addr_info?.some(({ local }) => local === gateway)) return [];
  return [...(link ? [`address flush dev ${device}`] : []), `address replace ${gateway}/${prefix} dev ${device}`];
}

/**
 * Creates or corrects the bridge and the tunnel, without disturbing what is already right. `ownAddress` is the source
 * address of the tunnel's packets.
 */
export async function ensureDevices(settings: NetworkSettings, ownAddress: string | undefined): Promise<void> {
  const { range, serviceRange, subnet, port, mtu } = settings;
  const gateway = gatewayOf(subnet);
  if (kernelText('sys/net/bridge/bridge-nf-call-iptables') === '') await run('modprobe', ['br_netfilter']);
  const all = await links();
  const bridge = all.find(({ ifname }) => ifname === BRIDGE);
  const found = all.find(({ ifname }) => ifname === TUNNEL);
  const { port: foundPort, local } = found?.linkinfo?.info_data ?? {};
  const tunnel =
    foundPort === port && local === ownAddress && found?.address === macOf(TUNNEL, subnet) ? found : undefined;
  const vxlan = `vxlan id ${VXLAN_ID} dstport ${port} ${ownAddress ? `local ${ownAddress} ` : ''}nolearning`;
  const bridgeMac = macOf(BRIDGE, subnet);
  await batch('ip', [
    ...(bridge ? [] : [`link add ${BRIDGE} address ${bridgeMac} type bridge`]),
    ...(bridge && bridge.address !== bridgeMac ? [`link set ${BRIDGE} address ${bridgeMac}`] : []),
    // With snooping on, one task's IGMP queries would stop multicast on the networks that don't hear those queries.
    `link set ${BRIDGE} type bridge nf_call_iptables 1 mcast_snooping 0`,
    ...addressCommands(bridge, BRIDGE, gateway, prefixOf(range)),
    `link set ${BRIDGE} up`,
    ...(found && !tunnel ? [`link delete ${TUNNEL}`] : []),
    ...(tunnel ? [] : [`link add ${TUNNEL} address ${macOf(TUNNEL, subnet)} type ${vxlan}`]),
    ...addressCommands(tunnel, TUNNEL, gateway, 32),
    `link set ${TUNNEL} mtu ${mtu} up`,
    // No packet takes this route. It makes the bridge answer ARP for virtual addresses, and lets the host connect to
    // them.
    `route replace ${serviceRange} dev ${TUNNEL}`,
  ]);
  for (const [name, value] of Object.entries(SYSCTLS)) await writeFile(`/proc/sys/net/ipv4/${name}`, String(value));
}

/** Also false if Docker has recreated the bridge, which loses Berth's settings. */
export function isBridgeSetUp(): boolean {
  return kernelText(`sys/net/ipv4/${PROXY_ARP}`).trim() === '1';
}

export async function removeDevices(): Promise<void> {
  const present = deviceNames().filter((name) => name === BRIDGE || name === TUNNEL);
  await batch(
    'ip',
    present.map((name) => `link delete ${name}`),
  );
}

/**
 * Keeps three entries for each peer: a route to its subnet through its gateway, that gateway's MAC address, and the
 * node address behind that MAC address.
 */
export class PeerRoutes {
  /** Each peer's node address, by its subnet. */
  private applied = new Map<string, string>();

  /** Like `update`, but starts from the routes that the kernel has, and not from those applied earlier. */
  async replace(peers: Peer[], { serviceRange }: NetworkSettings): Promise<void> {
    const routes = routesIn(routeTable()).filter(({ device, cidr }) => device === TUNNEL && cidr !== serviceRange);
    this.applied = new Map(routes.map(({ cidr }) => [cidr, 'unknown']));
    await this.update(peers);
  }

  async update(peers: Peer[]): Promise<void> {
    const wanted = new Map(peers.map(({ subnet, address }) => [subnet, address]));
    const gone = [...this.applied.keys()].filter((subnet) => !wanted.has(subnet));
    const changed = [...wanted].filter(([subnet, address]) => this.applied.get(subnet) !== address);
    const on = `dev ${TUNNEL}`;
    const unroute = gone.flatMap((subnet) => [
      `route delete ${subnet} ${on}`,
      `neigh delete ${gatewayOf(subnet)} ${on}`,
    ]);
    const forget = gone.map((subnet) => `fdb delete ${macOf(TUNNEL, subnet)} ${on} self`);
    await Promise.all([batch('ip', unroute).catch(unlessRefused), batch('bridge', forget).catch(unlessRefused)]);
    const learn = changed.map(([subnet, address]) => `fdb replace ${macOf(TUNNEL, subnet)} ${on} dst ${address} self`);
    const route = changed.flatMap(([subnet]) => [
      `neigh replace ${gatewayOf(subnet)} lladdr ${macOf(TUNNEL, subnet)} ${on} nud permanent`,
      `route replace ${subnet} via ${gatewayOf(subnet)} ${on} onlink`,
    ]);
    await Promise.all([batch('bridge', learn), batch('ip', route)]);
    this.applied = wanted;
  }

  /** Whether all the routes are still there. A device that is deleted or taken down loses its routes. */
  areIn(routes: Route[], { serviceRange }: NetworkSettings): boolean {
    const tunnelled = new Set(routes.filter(({ device }) => device === TUNNEL).map(({ cidr }) => cidr));
    const hasBridge = routes.some(({ device }) => device === BRIDGE);
    return hasBridge && [serviceRange, ...this.applied.keys()].every((cidr) => tunnelled.has(cidr));
  }
}
