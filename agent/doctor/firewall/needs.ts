// Works out which traffic Berth needs on this host, from its data directory and its interfaces.
import { existsSync } from 'node:fs';
import { isIPv4 } from 'node:net';
import { networkInterfaces } from 'node:os';
import { decodeToken } from '../../../shared/api/token.ts';
import { type Address, DEFAULT_PORT, parseAddress, usableAddresses } from '../../../shared/util/address.ts';
import { agentFolder, localTokenFile } from '../../../shared/util/data-dir.ts';
import { readFileIfThere } from '../../../shared/util/fs.ts';
import { Journal } from '../../hooks/network/journal.ts';
import { listeningPorts, routesIn, routeTable } from '../../hooks/network/kernel/host.ts';
import { isLoopback, KEEPALIVED_CONFIG, prefixOf } from '../../hooks/network/layout.ts';
import { View } from '../../hooks/network/view.ts';
import { readSaved } from '../../identity/identity.ts';
import { folderState } from '../../util/saved-state.ts';
import type { LocalAddress, Need } from './rules.ts';

/** The interfaces of containers, VMs and Berth itself. No other node's packets arrive on them. */
const LOCAL_ONLY = /^(lo$|docker|br-[0-9a-f]{12}$|veth|virbr|cni|flannel|berth)/;

/** What decides a host's needs. */
export interface HostRole {
  /** The one with the default route comes first. */
  interfaces: (LocalAddress & { cidr: string })[];
  /** The addresses of the manager in the data directory. Empty if there is none. */
  ownManager: Address[];
  /** The managers' addresses that the agent has saved. */
  savedManagers: Address[];
  /** The ports that something on the host listens on, such as `7373/tcp`. */
  listening: string[];
  /** Undefined on a host that stays off the cluster network. */
  tunnel: { port: number; address: string | undefined; peers: string[] } | undefined;
  hasFloatingAddress: boolean;
}

function hostInterfaces(): HostRole['interfaces'] {
  const main = routesIn(routeTable()).find(({ cidr }) => prefixOf(cidr) === 0)?.device;
  return Object.entries(networkInterfaces())
    .filter(([name]) => !LOCAL_ONLY.test(name))
    .flatMap(([name, addresses = []]) =>
      addresses
        .filter(({ family }) => family === 'IPv4')
        // An address with a label is listed under `eth0:1`.
        .map(({ address, cidr }) => ({ device: name.replace(/:.*/, ''), address, cidr: cidr ?? address })),
    )
    .sort((a, b) => Number(b.device === main) - Number(a.device === main));
}

/** A file that is missing or damaged counts as empty, which leaves the needs of a new node. */
export async function readHostRole(dataDir: string, isNode: boolean): Promise<HostRole> {
  const state = folderState(agentFolder(dataDir));
  const view = new View();
  const journal = new Journal(state, view);
  const [own, saved, listening] = await Promise.all([
    readFileIfThere(localTokenFile(dataDir))
      .then((token) => (token ? decodeToken(token).managers : []))
      .catch(() => []),
    readSaved(state)
      .then(({ identity }) => identity?.managers ?? [])
      .catch(() => []),
    listeningPorts('tcp'),
    journal.load().catch(() => undefined),
  ]);
  const peers = [...view.peers.values()].map(({ address }) => address);
  const hasTunnel = isNode && process.env.BERTH_CLUSTER_NETWORK !== 'off';
  return {
    interfaces: hostInterfaces(),
    ownManager: usableAddresses(own).map((address) => parseAddress(address)),
    savedManagers: usableAddresses(saved).map((address) => parseAddress(address)),
    listening,
    tunnel: hasTunnel ? { port: view.settings?.port ?? DEFAULT_PORT, address: journal.address, peers } : undefined,
    hasFloatingAddress: existsSync(KEEPALIVED_CONFIG),
  };
}

/** The port of a manager that runs on this host and that other machines are meant to reach. */
function managerPort({ interfaces, ownManager, savedManagers, listening }: HostRole): number | undefined {
  const isOwn = ({ host }: Address): boolean => interfaces.some(({ address }) => address === host);
  // A local token's first address has the port that is listened on. An advertised one may have a NAT's.
  const isOffered = ownManager.some(({ host }) => !isLoopback(host) && host !== 'localhost');
  const port = isOffered ? ownManager[0]?.port : savedManagers.find(isOwn)?.port;
  return listening.includes(`${port}/tcp`) ? port : undefined;
}

export function needsOf(role: HostRole): Need[] {
  const { interfaces, ownManager, savedManagers, tunnel } = role;
  /** The interfaces that have one of these addresses. Behind a NAT none has, and any of them may be the right one. */
  const having = (hosts: (string | undefined)[]): LocalAddress[] => {
    const own = interfaces.filter(({ address }) => hosts.includes(address));
    return own.length > 0 ? own : interfaces;
  };
  const managerHosts = [...ownManager, ...savedManagers].map(({ host }) => host);
  const others = [...managerHosts.filter((host) => isIPv4(host) && !isLoopback(host)), ...(tunnel?.peers ?? [])];
  const common = { remotes: [], nearby: [...interfaces.map(({ cidr }) => cidr), ...others] };
  const needs: Need[] = [];

  const port = managerPort(role);
  const [dialled] = savedManagers;
  if (port !== undefined) {
    const consequence = "other machines can't reach the manager";
    needs.push({ ...common, consequence, direction: 'in', protocol: 'tcp', port, locals: having(managerHosts) });
  } else if (dialled && !isLoopback(dialled.host)) {
    const consequence = "the agent can't reach its manager";
    const remotes = isIPv4(dialled.host) ? [dialled.host] : [];
    const traffic = { direction: 'out', protocol: 'tcp', port: dialled.port } as const;
    needs.push({ ...common, ...traffic, consequence, remotes, locals: interfaces });
  }
  if (!tunnel) return needs;

  const locals = having([tunnel.address]);
  for (const direction of ['in', 'out'] as const) {
    const consequence = 'tasks on other nodes may be cut off from those here';
    needs.push({
      ...common,
      consequence,
      direction,
      protocol: 'udp',
      port: tunnel.port,
      locals,
      remotes: tunnel.peers,
    });
  }
  if (role.hasFloatingAddress) {
    const consequence = 'several nodes take the floating address at once';
    needs.push({ ...common, consequence, direction: 'in', protocol: 'vrrp', locals });
  }
  return needs;
}
