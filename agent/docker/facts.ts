// What the node's fingerprint says of its engine: version, plugins, registries and LAN networks.

import type Docker from 'dockerode';
import { LAN_DRIVERS, type LanAddress, type LanNetwork } from '../../shared/model/network.ts';
import type { Clock } from '../../shared/util/clock.ts';
import { overlaps } from '../../shared/util/ip.ts';
import type { HostFiles } from '../util/host-files.ts';
import { DockerClient, type EngineInfo, type PluginInfo } from './client.ts';
import type { DeclaredResources, EngineFacts, Owner } from './engine.ts';
import { ApiError } from './errors.ts';
import { identityOf } from './labels.ts';

/**
 * `docker info` leaves an installed plugin out until something has used it, so the plugins are listed too. A proxy in
 * front of the engine may forbid that call.
 */
async function enabledPlugins(api: DockerClient): Promise<PluginInfo[]> {
  try {
    return (await api.listPlugins()).filter((plugin) => plugin.Enabled);
  } catch (error) {
    if (error instanceof ApiError && error.status < 500) return [];
    throw error;
  }
}

/** A mirror's URL may hold a user and password, which must not reach the manager. */
function withoutLogin(url: string): string {
  return url.replace(/\/\/[^/]*@/, '//');
}

function genericResourcesOf({ GenericResources }: EngineInfo): DeclaredResources {
  const counts = new Map<string, number>();
  const ids = new Map<string, string[]>();
  for (const { DiscreteResourceSpec: counted, NamedResourceSpec: named } of GenericResources ?? []) {
    if (counted) counts.set(counted.Kind, counted.Value ?? 0);
    if (named) ids.set(named.Kind, [...(ids.get(named.Kind) ?? []), named.Value]);
  }
  return Object.fromEntries<number | string[]>([...counts, ...ids]);
}

/** Gives the engine's facts, and the time on its clock. */
export async function describe(
  api: DockerClient,
  version: Docker.DockerVersion,
  owner?: Owner,
): Promise<{ facts: EngineFacts; time: string }> {
  const info = await api.info();
  const installed = await enabledPlugins(api);
  const plugins = (kind: string, builtIn: string[] | null | undefined): string[] => [
    ...(builtIn ?? []),
    ...installed
      .filter(({ Config }) => Config.Interface.Types?.some((type) => type.startsWith(`docker.${kind}driver/`)))
      .map(({ Name }) => Name),
  ];
  const registries = info.RegistryConfig;
  const insecure = Object.entries(registries?.IndexConfigs ?? {}).filter(([, { Secure }]) => !Secure);
  const facts = {
    version: version.Version,
    os: version.Os,
    arch: version.Arch,
    labels: Object.fromEntries((info.Labels ?? []).map((pair) => [pair.split('=')[0], pair.replace(/^[^=]*=?/, '')])),
    plugins: {
      volume: plugins('volume', info.Plugins?.Volume),
      network: plugins('network', info.Plugins?.Network),
      log: plugins('log', info.Plugins?.Log),
    },
    runtimes: Object.keys(info.Runtimes ?? {}),
    genericResources: genericResourcesOf(info),
    insecureRegistries: [...insecure.map(([name]) => name), ...(registries?.InsecureRegistryCIDRs ?? [])],
    mirrors: (registries?.Mirrors ?? []).map(withoutLogin),
    lans: await lansOf(api, info.DefaultAddressPools ?? [], owner),
  };
  return { facts, time: info.SystemTime };
}

/** The facts of the engine that `DOCKER_HOST` names, for a caller that has no session. */
export async function describeOnce(clock: Clock): Promise<EngineFacts> {
  const api = new DockerClient({}, clock, new AbortController().signal);
  return (await describe(api, await api.negotiateVersion())).facts;
}

type IpamConfig = NonNullable<Docker.IPAM['Config']>[number];

/** The subnets that the engine picks from its built-in address pools for a network that is created without one. */
const DEFAULT_SUBNET = /^(172\.(1[7-9]|2\d|3[01])\.0\.0\/16|192\.168\.\d+\.0\/20)$/;

/**
 * Guesses whether the engine picked a subnet by itself, which it doesn't record. If a user's subnet looks the same, the
 * only harm is that the network's tasks stay on one node.
 */
function isEnginesChoice(
  { Subnet = '', IPRange, Gateway }: IpamConfig,
  isInOwnPools: (subnet: string) => boolean,
): boolean {
  const hasFirstAsGateway = Gateway?.split('/')[0] === Subnet.replace(/\.0\/\d+$/, '.1');
  return !IPRange && hasFirstAsGateway && (DEFAULT_SUBNET.test(Subnet) || isInOwnPools(Subnet));
}

/** The addresses in use on a network that the manager can't know of, because it did not assign them. */
async function addressesOn(
  api: DockerClient,
  network: Docker.NetworkInspectInfo,
  owner?: Owner,
): Promise<LanAddress[]> {
  // A container that is starting is among the network's endpoints before the list of containers shows its address.
  const endpoints = (await api.inspectNetwork(network.Id))?.Containers ?? {};
  const containers = await api.listContainers({ network: [network.Name] });
  return containers.flatMap(({ Id, Names, Labels, NetworkSettings }) => {
    const container = Names[0]?.slice(1) ?? Id;
    const taskId = owner && identityOf(container, Labels, owner)?.taskId;
    const asked = NetworkSettings.Networks[network.Name]?.IPAMConfig;
    const fixed: (string | undefined)[] = [asked?.IPv4Address, asked?.IPv6Address];
    const live = endpoints[Id];
    const held = live ? [live.IPv4Address, live.IPv6Address].map((cidr) => cidr.split('/')[0]) : fixed;
    const unknown = taskId ? held.filter((address) => !fixed.includes(address)) : [...held, live?.MacAddress];
    return unknown.flatMap((address) => (address ? { address, container, taskId, isStopped: !live || undefined } : []));
  });
}

/** The engine's macvlan and ipvlan networks that reach beyond its host. */
export async function lansOf(
  api: DockerClient,
  ownPools: { Base: string; Size: number }[],
  owner?: Owner,
): Promise<LanNetwork[]> {
  const all = await api.listNetworks({ driver: [...LAN_DRIVERS] });
  const isInOwnPools = (subnet: string): boolean =>
    ownPools.some(({ Base, Size }) => subnet.endsWith(`/${Size}`) && overlaps(Base, subnet));
  const lans: LanNetwork[] = [];
  for (const network of all) {
    if (!network.Options?.parent && !network.ConfigFrom?.Network) continue;
    const isDefaultIpam = (network.IPAM?.Driver || 'default') === 'default';
    const configs = (isDefaultIpam && network.IPAM?.Config) || [];
    lans.push({
      name: network.Name,
      pools: configs.map(({ Subnet, IPRange, Gateway, AuxiliaryAddresses }) => ({
        subnet: Subnet,
        ipRange: IPRange,
        gateway: Gateway?.split('/')[0],
        auxAddresses: AuxiliaryAddresses as Record<string, string> | undefined,
      })),
      isAutomatic: configs.some((config) => isEnginesChoice(config, isInOwnPools)) || undefined,
      addresses: (await addressesOn(api, network, owner)).sort((a, b) => (a.address < b.address ? -1 : 1)),
    });
  }
  return lans.sort((a, b) => (a.name < b.name ? -1 : 1));
}

/** The parts of `docker info` that say where the engine stores things. */
export type StorageInfo = Pick<EngineInfo, 'DockerRootDir' | 'DriverStatus' | 'Containerd'>;

export function hasContainerdStore({ DriverStatus }: StorageInfo): boolean {
  return DriverStatus?.some(([, value]) => value === 'io.containerd.snapshotter.v1') === true;
}

/**
 * The folders that the engine fills, that of its images last. With the containerd image store, images and containers' files are in containerd's
 * folder, wherever `data-root` is. Only a containerd that Docker has started itself keeps them below `data-root`.
 */
export async function engineFolders(info: StorageInfo, files: HostFiles): Promise<string[]> {
  const isHostContainerd = /^(\/var)?\/run\/containerd\//.test(info.Containerd?.Address ?? '');
  if (!hasContainerdStore(info) || !isHostContainerd) return [info.DockerRootDir];
  const config = await files.text('/etc/containerd/config.toml').catch(() => undefined);
  const [topLevel = ''] = (config ?? '').split(/^\s*\[/m);
  return [info.DockerRootDir, /^\s*root\s*=\s*["'](.+?)["']/m.exec(topLevel)?.[1] ?? '/var/lib/containerd'];
}
