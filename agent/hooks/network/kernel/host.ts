import { isIP } from 'node:net';
import { endianness } from 'node:os';
import ipaddr from 'ipaddr.js';
import { ifThere, textOf } from '../../../util/host-files.ts';
import { listeningIn } from '../../../util/socket-tables.ts';
import { isLoopback } from '../layout.ts';
import { STUB_RESOLVERS } from '../rules/frame.ts';

// Reads the host's network state from files, without running a program. /proc/net shows the agent's own namespace.

export interface Route {
  device: string;
  cidr: string;
}

export interface ResolverConfig {
  servers: string[];
  search: string[];
  options: string[];
}

export function kernelText(path: string): string {
  return textOf(`/proc/${path}`);
}

/** /proc prints an address as 32-bit words in the machine's own byte order. */
function addressIn(hex: string): string {
  const bytes = Buffer.from(hex, 'hex');
  return ipaddr.fromByteArray([...(endianness() === 'LE' ? bytes.swap32() : bytes)]).toString();
}

function rowsOf(text: string): string[][] {
  const lines = text.split('\n').slice(1, -1);
  return lines.map((line) => line.trim().split(/\s+/));
}

export function routeTable(): string {
  return kernelText('net/route');
}

export function routesIn(table: string): Route[] {
  return rowsOf(table).map(([device = '', destination = '', , , , , , mask = '']) => ({
    device,
    cidr: `${addressIn(destination)}/${ipaddr.IPv4.parse(addressIn(mask)).prefixLengthFromSubnetMask()}`,
  }));
}

export function deviceNames(): string[] {
  return kernelText('net/dev').match(/[^\s:]+(?=:)/g) ?? [];
}

/**
 * A cheap value that changes when a socket is opened or closed. Listing the sockets makes the kernel walk a large
 * table.
 */
export function socketCounts(): string {
  return String((kernelText('net/sockstat') + kernelText('net/sockstat6')).match(/inuse \d+/g));
}

/**
 * The ports in use, such as `8080/tcp`, on any address but systemd-resolved's. Docker holds a socket for each port that
 * it publishes, so those are included.
 */
export async function listeningPorts(protocol: 'tcp' | 'udp'): Promise<string[]> {
  const tables = await Promise.all(
    ['', '6'].map((family) => ifThere(listeningIn(`/proc/net/${protocol}${family}`, protocol))),
  );
  return tables
    .flatMap((table = []) => table)
    .flatMap(({ address, port }) => (STUB_RESOLVERS.includes(addressIn(address)) ? [] : port));
}

export function parseResolverConfig(text: string): ResolverConfig {
  const lines = text.split('\n').map((line) =>
    line
      .replace(/[#;].*/, '')
      .trim()
      .split(/\s+/),
  );
  const valuesOf = (...keys: string[]): string[][] =>
    lines.filter(([key = '']) => keys.includes(key)).map((words) => words.slice(1));
  return {
    servers: valuesOf('nameserver').flatMap(([server = '']) => (isIP(server) ? [server] : [])),
    search: (valuesOf('search', 'domain').at(-1) ?? []).filter((domain) => domain !== '.'),
    options: valuesOf('options').flat(),
  };
}

export function resolverConfig(): ResolverConfig {
  const config = parseResolverConfig(textOf('/etc/resolv.conf'));
  return config.servers.length > 0 ? config : { ...config, servers: ['127.0.0.1'] };
}

/**
 * The resolvers that accept a query from a task's address. systemd-resolved doesn't, so its upstreams are used instead.
 */
export function directResolvers({ servers }: ResolverConfig): string[] {
  const others = servers.filter((server) => !STUB_RESOLVERS.includes(server));
  const upstream = others.length < servers.length && textOf('/run/systemd/resolve/resolv.conf');
  const all = [...others, ...parseResolverConfig(upstream || '').servers];
  return [...all.filter((server) => !isLoopback(server)), ...all.filter(isLoopback)];
}
