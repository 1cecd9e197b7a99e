// The bridge and the VXLAN tunnel, managed with `ip`.
import { writeFile } from 'node:fs/promises';
import type { NetworkSettings } from '../../../../shared/protocol/network.ts';
import { run } from '../../../util/programs.ts';
import { BRIDGE, DEVICES, gatewayOf, macOf, prefixOf, TUNNEL, WIREGUARD } from '../layout.ts';
import { batch } from './batches.ts';
import { deviceNames, kernelText } from './host.ts';

const VXLAN_ID = 7373;
const PROXY_ARP = `conf/${BRIDGE}/proxy_arp`;
/** These settings affect only Berth's own devices. */
const SYSCTLS = {
  // Needed for published ports on localhost. The table's `guard` chain drops the unwanted packets that this lets in.
  [`conf/${BRIDGE}/route_localnet`]: 1,
  [`conf/${TUNNEL}/route_localnet`]: 1,
  // The reverse path filter then finds a client's address in the return route of the peer that passed the packet on.
  [`conf/${TUNNEL}/src_valid_mark`]: 1,
  // Tasks treat the whole range as on-link, so with proxy ARP they reach it wherever their default route points.
  [`neigh/${BRIDGE}/proxy_delay`]: 0,
  [PROXY_ARP]: 1,
};

/**
 * wireguard-go passes packets on one by one, so each would take the whole way to its task alone. With this timeout the
 * tunnel waits for a stream's next segment, and merges them. A segment that ends a message is never held.
 */
const MERGE_TIMEOUT_NS = 100_000;

export interface Link {
  ifindex: number;
  ifname: string;
  mtu: number;
  link_type?: string;
  address?: string;
  ifalias?: string;
  master?: string;
  /** For a veth, the index of its other end. */
  link_index?: number;
  addr_info?: { family?: string; local?: string; prefixlen?: number; label?: string }[];
  linkinfo?: { info_data?: { port?: number; local?: string }; info_slave_data?: { hairpin?: boolean } };
}

export async function links(): Promise<Link[]> {
  return JSON.parse(await run('ip', ['-json', '-details', 'address', 'show']));
}

export function addressCommands(link: Link | undefined, device: string, gateway: string, prefix: number): string[] {
  if (link?.addr_info?.some(({ local }) => local === gateway)) return [];
  return [...(link ? [`address flush dev ${device}`] : []), `address replace ${gateway}/${prefix} dev ${device}`];
}

/**
 * Creates or corrects the bridge and the tunnel, without disturbing what is already right. `ownAddress` is the source
 * address of the tunnel's plain packets.
 */
export async function ensureDevices(settings: NetworkSettings, ownAddress: string | undefined): Promise<void> {
  const { range, serviceRange, subnet, port, mtu } = settings;
  const gateway = gatewayOf(subnet);
  if (kernelText('sys/net/bridge/bridge-nf-call-iptables') === '') await run('modprobe', ['br_netfilter']);
  const all = await links();
  const bridge = all.find(({ ifname }) => ifname === BRIDGE);
  const found = all.find(({ ifname }) => ifname === TUNNEL);
  const { port: foundPort, local } = found?.linkinfo?.info_data ?? {};
  // With no source of its own, the tunnel takes the WireGuard device's address, which is unique even behind a NAT.
  const source = settings.encryption === 'required' ? undefined : ownAddress;
  const isSameHost = !local || local === ownAddress;
  const tunnel = foundPort === port && isSameHost && found?.address === macOf(TUNNEL, subnet) ? found : undefined;
  const vxlan = `vxlan id ${VXLAN_ID} dstport ${port} ${source ? `local ${source} ` : ''}nolearning`;
  // The endpoints that WireGuard has learnt are of no use on another port.
  const hasOldEndpoints = found && foundPort !== port && all.some(({ ifname }) => ifname === WIREGUARD);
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
    ...(tunnel && local !== source ? [`link set ${TUNNEL} type vxlan local ${source ?? '0.0.0.0'}`] : []),
    ...(hasOldEndpoints ? [`link delete ${WIREGUARD}`] : []),
    ...addressCommands(tunnel, TUNNEL, gateway, 32),
    `link set ${TUNNEL} mtu ${mtu} up`,
    // No packet takes this route. It makes the bridge answer ARP for virtual addresses, and lets the host connect to
    // them.
    `route replace ${serviceRange} dev ${TUNNEL}`,
  ]);
  for (const [name, value] of Object.entries(SYSCTLS)) await writeFile(`/proc/sys/net/ipv4/${name}`, String(value));
  // This only gains speed, so it is no error that /sys is read-only, as in a container.
  const mergeNs = settings.encryption ? MERGE_TIMEOUT_NS : 0;
  await writeFile(`/sys/class/net/${TUNNEL}/gro_flush_timeout`, String(mergeNs)).catch(() => undefined);
}

/** Also false if Docker has recreated the bridge, which loses Berth's settings. */
export function isBridgeSetUp(): boolean {
  return kernelText(`sys/net/ipv4/${PROXY_ARP}`).trim() === '1';
}

export async function removeDevices(names = DEVICES): Promise<void> {
  const present = deviceNames().filter((name) => names.includes(name));
  await batch(
    'ip',
    present.map((name) => `link delete ${name}`),
  );
}
