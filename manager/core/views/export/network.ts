// Writes a service's networks, ports and shared namespaces as Compose keys.

import type { NetworkAttachment, Port } from '../../../../shared/model/network.ts';
import type { Release } from '../../state/records.ts';
import { formatPort } from '../services.ts';
import type { Part } from './document.ts';
import { type ComposeDocument, listOf, unlessEmpty } from './document.ts';

function declareNetwork(file: ComposeDocument, network: NetworkAttachment): string {
  const { name, external, internal, driver, driverOptions, labels, enableIpv6, ipam } = network;
  const config = ipam?.pools.map(({ subnet, ipRange, gateway, auxAddresses }) => ({
    subnet,
    ip_range: ipRange,
    gateway,
    aux_addresses: auxAddresses,
  }));
  return file.declareNamed('networks', name, {
    external,
    internal,
    driver,
    driver_opts: file.guarded(driverOptions),
    labels: file.guarded(labels),
    enable_ipv6: enableIpv6,
    ipam: ipam && { driver: ipam.driver, options: file.guarded(ipam.options), config: listOf(config) },
  });
}

function networksOf(file: ComposeDocument, { name, task: { container } }: Release): Part | string[] | undefined {
  const { containerName, hostname } = container.settings ?? {};
  const implied = [name, `${file.stack}_${name}`, containerName, hostname];
  const attachments = (container.networks ?? []).map((network): [string, Part | undefined] => [
    declareNetwork(file, network),
    unlessEmpty({
      aliases: listOf(network.aliases.filter((alias) => !implied.includes(alias))),
      ipv4_address: network.ipv4Address,
      ipv6_address: network.ipv6Address,
      mac_address: network.macAddress,
      link_local_ips: network.linkLocalIps,
    }),
  ]);
  if (attachments.some(([, options]) => options))
    return Object.fromEntries(attachments.map(([key, options = {}]) => [key, options]));
  const keys = attachments.map(([key]) => key);
  return keys.join() === 'default' ? undefined : listOf(keys);
}

function portOf(port: Port): Part | string {
  const { target, published, publishedEnd, protocol, hostIp, mode } = port;
  if (mode === 'ingress') return formatPort(port).replace(/\/tcp$/, '');
  const range = publishedEnd === undefined ? published?.toString() : `${published}-${publishedEnd}`;
  return { target, published: range, protocol: protocol === 'tcp' ? undefined : protocol, host_ip: hostIp, mode };
}

export function networkKeys(file: ComposeDocument, release: Release, stack: Release[]): Part {
  const { networkMode, networks = [], ports, shares = {}, settings = {} } = release.task.container;
  // Naming a service implies `depends_on`, and naming its container doesn't.
  const ownerOf = (service: string, prefix: string): string => {
    const name = file.shortName(service);
    const container = stack.find((other) => other.name === name)?.task.container.settings?.containerName;
    const isAwaited = release.dependsOn?.some((dependency) => dependency.service === name);
    return container && !isAwaited ? `container:${container}` : prefix + name;
  };
  const ofService = (service: string | undefined): string | undefined => service && ownerOf(service, 'service:');
  const access = (readOnly: boolean | undefined): string => (readOnly ? ':ro' : '');
  // A network on which the service has no name at all is one that `network_mode` names.
  const named = networks.find(({ aliases }) => aliases.length === 0)?.name;
  return {
    ports: ports?.map(portOf),
    networks: named ? undefined : networksOf(file, release),
    network_mode: networkMode ?? named ?? ofService(shares.network),
    pid: ofService(shares.pid) ?? settings.pidMode,
    ipc: ofService(shares.ipc) ?? settings.ipcMode,
    volumes_from: listOf([
      ...(shares.volumesFrom ?? []).map(({ service, readOnly }) => ownerOf(service, '') + access(readOnly)),
      ...(settings.volumesFrom ?? []).map(({ container, readOnly }) => `container:${container}${access(readOnly)}`),
    ]),
  };
}
