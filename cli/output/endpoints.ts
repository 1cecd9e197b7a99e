// The list of published ports that a deploy prints at its end.
import type { TaskView } from '../../shared/api/schemas.ts';
import { formatAddress } from '../../shared/util/address.ts';
import { align } from './table.ts';

/** An address at which a service's published port answers. */
export interface Endpoint {
  service: string;
  /** The node of the task that was found at the address. */
  node: string | null;
  address: string;
  published: number;
  target: number;
  protocol: string;
  /** Set only for ports that web servers usually use, so that a database gets no link that a browser can't open. */
  url: string | null;
  /** The port also answers on the other nodes of the cluster network. */
  everyNode?: boolean | undefined;
  /** The nodes that are exceptions to `everyNode`. */
  exceptOn?: string[] | undefined;
}

const MAX_LINES_PER_SERVICE = 10;
const MAX_NAMED = 5;
const WEB_PORT = /^(8[01]|[3459]00[01]|9090|8\d\d\d)$/;
const SECURE_WEB_PORT = /^[89]?443$/;

function schemeOf(target: number, protocol: string): string | undefined {
  if (protocol !== 'tcp') return undefined;
  if (SECURE_WEB_PORT.test(String(target))) return 'https';
  return WEB_PORT.test(String(target)) ? 'http' : undefined;
}

function reachOf({ everyNode, exceptOn = [], address, node }: Endpoint): string {
  if (!everyNode) return /^(127\.|::1$)/.test(address) ? `, only on ${node} itself` : '';
  if (exceptOn.length === 0) return ', on every node';
  return `, on every node but ${exceptOn.slice(0, MAX_NAMED).join(', ')}${exceptOn.length > MAX_NAMED ? ' and more' : ''}`;
}

/** Where the published ports of the tasks that are up answer. */
export function endpointsOf(tasks: TaskView[]): Endpoint[] {
  const endpoints = new Map<string, Endpoint>();
  for (const { service, node, ports } of tasks.filter((task) => task.up)) {
    for (const { address, published, target, protocol, everyNode, exceptOn } of ports) {
      const place = formatAddress({ host: address, port: published });
      const scheme = schemeOf(target, protocol);
      const url = scheme ? `${scheme}://${place}` : null;
      const key = `${service} ${everyNode ? published : `${node} ${place}`}/${protocol}`;
      if (!endpoints.has(key))
        endpoints.set(key, { service, node, address, published, target, protocol, url, everyNode, exceptOn });
    }
  }
  return [...endpoints.values()];
}

export function endpointLines(endpoints: Endpoint[]): string[] {
  const counts = new Map<string, number>();
  const rows: string[][] = [];
  for (const endpoint of endpoints) {
    const { service, address, published, target, protocol, url } = endpoint;
    const seen = counts.get(service) ?? 0;
    counts.set(service, seen + 1);
    const place = url ?? formatAddress({ host: address, port: published });
    if (seen < MAX_LINES_PER_SERVICE)
      rows.push([`  ${service}`, place, `-> ${target}/${protocol}${reachOf(endpoint)}`]);
    if (seen === MAX_LINES_PER_SERVICE) rows.push([`  ${service}`, '…', `berth ps ${service} lists them all`]);
  }
  return rows.length === 0 ? [] : ['Published ports:', ...align(rows)];
}
