// The requests that create a task's networks and attach its container to them. They depend on the API version.
import type Docker from 'dockerode';
import { isOlder } from '../../shared/model/engine-needs.ts';
import type { NetworkAttachment } from '../../shared/model/network.ts';
import type { Assignment } from '../../shared/model/task.ts';
import { networksOf, type Owner } from './engine.ts';
import { ownerLabels } from './labels.ts';

/**
 * From this version, a create request takes several networks, each with a MAC address. `connect` ignores a MAC address
 * until 1.54.
 */
const ENDPOINTS_SINCE = '1.44';
/**
 * From this version, an interface's sysctls are an option of its endpoint. From 1.48 they are refused anywhere else.
 */
const ENDPOINT_SYSCTLS_SINCE = '1.46';
const SYSCTLS_OPTION = 'com.docker.network.endpoint.sysctls';
const OF_ETH0 = /^(net\.[^.]+\.[^.]+\.)eth0(?=\.)/;

/** The parts of a create request that are about networks. */
export interface Networking {
  mode: string;
  /** By network name. The container is connected to its other networks just before it starts. */
  endpoints: Record<string, object>;
  /** Engines before Docker 25 take one MAC address for the whole container. */
  macAddress: string | undefined;
  /** The sysctls that were not moved to an endpoint. */
  sysctls: Record<string, string> | undefined;
}

/** The networks on which the container has an interface of its own. */
function attachmentsOf(task: Assignment): NetworkAttachment[] {
  const { networkMode = 'bridge', settings } = task.container;
  if (/^(host$|none$|container:)/.test(networkMode)) return [];
  const [first = { name: networkMode, aliases: [] }, ...others] = networksOf(task);
  return [{ ...first, macAddress: first.macAddress ?? settings?.macAddress }, ...others];
}

/** The network that the container is created on. Engines before Docker 25 take a MAC address for this network alone. */
function primaryOf(task: Assignment): string | undefined {
  return (networksOf(task).find(({ macAddress }) => macAddress) ?? attachmentsOf(task)[0])?.name;
}

function endpointSysctlsOf(task: Assignment, apiVersion: string): [key: string, value: string][] {
  if (isOlder(apiVersion, ENDPOINT_SYSCTLS_SINCE) || primaryOf(task) === undefined) return [];
  return Object.entries(task.container.settings?.sysctls ?? {}).filter(([key]) => OF_ETH0.test(key));
}

export function endpointOf(network: NetworkAttachment, task: Assignment, apiVersion: string): Docker.EndpointSettings {
  const { name, aliases, ipv4Address, ipv6Address, linkLocalIps, macAddress } = network;
  const sysctls = name === primaryOf(task) ? endpointSysctlsOf(task, apiVersion) : [];
  const option = sysctls.map(([key, value]) => `${key.replace(OF_ETH0, '$1IFNAME')}=${value}`).join(',');
  const common = { MacAddress: macAddress, DriverOpts: option ? { [SYSCTLS_OPTION]: option } : undefined };
  // The engine refuses aliases on its built-in networks.
  if (['bridge', 'default', 'host', 'none'].includes(name)) return common;
  const addresses = { IPv4Address: ipv4Address, IPv6Address: ipv6Address, LinkLocalIPs: linkLocalIps };
  return {
    ...common,
    Aliases: aliases,
    Links: task.container.settings?.externalLinks,
    IPAMConfig: ipv4Address || ipv6Address || linkLocalIps ? addresses : undefined,
  };
}

export function networkingOf(task: Assignment, apiVersion: string): Networking {
  const { networkMode, settings: { sysctls } = {} } = task.container;
  const primary = primaryOf(task);
  const takesOne = isOlder(apiVersion, ENDPOINTS_SINCE);
  const joined = attachmentsOf(task).filter(({ name }) => !takesOne || name === primary);
  const moved = new Map(endpointSysctlsOf(task, apiVersion));
  return {
    mode: networkMode ?? primary ?? 'bridge',
    endpoints: Object.fromEntries(joined.map((network) => [network.name, endpointOf(network, task, apiVersion)])),
    macAddress: takesOne ? joined[0]?.macAddress : undefined,
    sysctls: sysctls && Object.fromEntries(Object.entries(sysctls).filter(([key]) => !moved.has(key))),
  };
}

/** The request that creates one of a stack's node-local networks. */
export function networkRequest(network: NetworkAttachment, stack: string, owner: Owner): Docker.NetworkCreateOptions {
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
