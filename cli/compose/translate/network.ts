// Translates `networks`, `ports` and `endpoint_mode`.
import { isIP } from 'node:net';
import { type NetworkAttachment, Port } from '../../../shared/model/network.ts';
import { portRange } from '../schema/ports.ts';
import { canonical, type Draft, type Row } from './draft.ts';
import type { Field } from './field.ts';
import { MODES, sharesNetwork, warnOfSharedNetwork } from './namespaces.ts';

/**
 * Docker can't create a second network with these drivers. Such a network becomes a cluster network, with a warning.
 */
const UNAPPLIED_DRIVERS = ['host', 'null'];

function driverOf(network: Field | undefined): string | undefined {
  if (UNAPPLIED_DRIVERS.includes(network?.node.get('driver')?.text ?? '')) return undefined;
  const driver = network?.get('driver')?.text;
  return driver === 'bridge' || driver === 'overlay' ? undefined : driver;
}

const fixedByProject = new WeakMap<Field, Set<string>>();

/** The keys of the networks on which some service has a fixed address. */
function withFixedAddresses(project: Field): Set<string> {
  let keys = fixedByProject.get(project);
  if (!keys) {
    const attachments = project.node
      .get('services')
      ?.entries.flatMap(([, service]) => service.get('networks')?.entries ?? []);
    const fixed = attachments?.filter(
      ([, attachment]) => attachment.get('ipv4_address')?.text || attachment.get('ipv6_address')?.text,
    );
    keys = new Set(fixed?.map(([key]) => key));
    fixedByProject.set(project, keys);
  }
  return keys;
}

function ipamOf(ipam: Field | undefined): NetworkAttachment['ipam'] {
  const pools = (ipam?.get('config')?.items ?? []).map((pool) => ({
    subnet: pool.get('subnet')?.text,
    ipRange: pool.get('ip_range')?.text,
    gateway: pool.get('gateway')?.text,
    auxAddresses: pool.get('aux_addresses')?.dictionary,
  }));
  const [driver, options] = [ipam?.get('driver')?.text, ipam?.get('options')?.dictionary];
  return pools.length > 0 || options || (driver && driver !== 'default') ? { driver, options, pools } : undefined;
}

function addressOf(field: Field | undefined, version: 4 | 6): string | undefined {
  if (field?.text && isIP(field.text) !== version)
    field.node.fail(`${field.node.shown()} is not an IPv${version} address`);
  return field?.text || undefined;
}

/**
 * The addresses that only a Docker network can give. On a cluster network these keys aren't read, so they are warned
 * about.
 */
function ownAddresses(attachment: Field): Partial<NetworkAttachment> {
  return {
    ipv4Address: addressOf(attachment.get('ipv4_address'), 4),
    ipv6Address: addressOf(attachment.get('ipv6_address'), 6),
    macAddress: attachment.get('mac_address')?.text || undefined,
    linkLocalIps: canonical(attachment.get('link_local_ips')?.texts ?? [], String),
  };
}

function kindOf(network: Field | undefined, attachment: Field, hasFixedAddresses: boolean): Partial<NetworkAttachment> {
  const ipam = network?.get('ipam');
  if (network?.get('external')?.on) return { external: true, ...ownAddresses(attachment) };
  const [driver, internal] = [driverOf(network), network?.get('internal')?.on];
  const isLocal = (hasFixedAddresses && !driver && network?.node.get('driver')?.text !== 'overlay') || undefined;
  if (!driver && !isLocal) return { internal };
  return {
    driver,
    internal,
    isLocal,
    driverOptions: network?.get('driver_opts')?.dictionary,
    labels: network?.get('labels')?.dictionary,
    enableIpv6: network?.get('enable_ipv6')?.on,
    ipam: ipamOf(ipam),
    ...ownAddresses(attachment),
  };
}

const warnedOfEncryption = new WeakSet<Field>();

/** `encrypted` is how Swarm is asked for IPsec. Its own warning says what takes the place of that. */
function warnOfEncryption(network: Field | undefined, warn: Draft['warn']): void {
  if (network?.node.get('driver')?.text !== 'overlay' || !network.node.get('driver_opts')?.get('encrypted')) return;
  const option = network.at('driver_opts.encrypted');
  if (!option || warnedOfEncryption.has(option) || option.text === 'false') return;
  warnedOfEncryption.add(option);
  warn(
    option,
    'encrypted is not applied: all cluster networks are encrypted, unless the manager has --network-encryption off',
  );
}

const networks: Row = (field, { stack, project, spec, container, warn }) => {
  const byName = new Map<string, NetworkAttachment>();
  const attachments = field.entries;
  for (const [key, attachment] of attachments) {
    const network = project.get('networks')?.get(key);
    const name = network?.get('name')?.text ?? key;
    const external = network?.get('external')?.on;
    if (external && MODES.includes(name)) {
      // This is how a Swarm stack sets `network_mode`. Docker allows no aliases on these networks, and no other network
      // beside them.
      if (attachments.length > 1) attachment.node.failAtKey(`Docker's ${name} network can't be joined with others`);
      container.networkMode = name;
      return;
    }
    warnOfEncryption(network, warn);
    const written = [...(attachment.get('aliases')?.texts ?? []), ...(byName.get(name)?.aliases ?? [])];
    const aliases = canonical([spec.name, `${stack}_${spec.name}`, ...written.filter(Boolean)], String) ?? [];
    byName.set(name, { name, aliases, ...kindOf(network, attachment, withFixedAddresses(project).has(key)) });
  }
  container.networks = canonical([...byName.values()], (attachment) => attachment.name);
};

const ports: Row = (field, draft) => {
  const { container, warn } = draft;
  const all = field.items.map((item) => {
    const { first, last } = portRange(item.get('published')?.text ?? '0', item.node);
    const port = {
      target: item.get('target')?.number,
      published: last > 0 ? first : undefined,
      publishedEnd: last > first ? last : undefined,
      protocol: item.get('protocol')?.text,
      hostIp: item.get('host_ip')?.text,
      mode: item.get('mode')?.text,
    };
    return item.check(Port, port) as Port;
  });
  if (all.length === 0) return;
  if (sharesNetwork(draft)) warnOfSharedNetwork('ports', field, draft);
  else if (container.networkMode === 'host' || container.networkMode === 'none')
    warn(field, `ports is not applied, since the network_mode is ${container.networkMode}`);
  else container.ports = canonical(all, (port) => String(port.target).padStart(5, '0'));
};

const endpointMode: Row = (field, { spec }) => {
  if (field.text === 'dnsrr') spec.reach = { endpointMode: 'dnsrr' };
  else if (field.text !== 'vip') field.node.fail(`${field.node.shown()} is no endpoint_mode; write vip or dnsrr`);
};

export const NETWORK_ROWS: Record<string, Row> = { networks, ports, 'deploy.endpoint_mode': endpointMode };
