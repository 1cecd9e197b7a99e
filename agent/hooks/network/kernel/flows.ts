import { run, unlessRefused } from '../../../util/programs.ts';
import { DNS_PORTS, gatewayOf, isLoopback, within } from '../layout.ts';
import { STUB_RESOLVERS } from '../rules/frame.ts';
import type { View } from '../view.ts';

// Deletes stale UDP flows from conntrack. A flow keeps its first destination for as long as packets keep coming, so a
// flow to a task that has gone would never recover.

const FLOW = /dst=([\d.]+) sport=\d+ dport=(\d+) .*?src=([\d.]+) dst=[\d.]+ sport=(\d+)/g;

export interface FlowScope {
  /** The published ports to check. */
  ports: Set<number>;
  busy: Set<string>;
  /** The host's own addresses. */
  addresses: string[];
}

/** Returns the arguments of one `conntrack -D` for each kind of flow in the listing that goes to the wrong place. */
export function staleFlows(listing: string, view: View, { ports, busy, addresses }: FlowScope): string[][] {
  if (!view.settings) return [];
  const { range, serviceRange, subnet } = view.settings;
  const gateway = gatewayOf(subnet);
  const isStale = (to: string, port: number, from: string, fromPort: number): boolean => {
    const found = view.endpointAt(from);
    const endpoint = found && view.unreachable.has(found.nodeId) ? undefined : found;
    if (within(to, serviceRange)) return !endpoint?.isServing || view.serviceAt(to)?.name !== endpoint.service;
    // A DNS query that was sent to the fallback resolver while no server was listening.
    if (to === gateway && port === 53) return !DNS_PORTS.includes(fromPort);
    const isToHost = (addresses.includes(to) || isLoopback(to)) && !STUB_RESOLVERS.includes(to);
    if (!ports.has(port) || !isToHost) return false;
    const isServed =
      endpoint?.isServing &&
      endpoint.ports.some((each) => each.published === port && each.protocol === 'udp' && each.target === fromPort);
    return busy.has(`${port}/udp`) ? from !== to && within(from, range) : !isServed;
  };
  const kinds = new Map([...listing.matchAll(FLOW)].map(([, ...fields]) => [fields.join(), fields]));
  return [...kinds.values()]
    .filter(([to = '', port, from = '', fromPort]) => isStale(to, Number(port), from, Number(fromPort)))
    .map(([to = '', port = '', from = '']) => ['--orig-dst', to, '--orig-port-dst', port, '--reply-src', from]);
}

export async function forgetStaleFlows(view: View, scope: FlowScope): Promise<void> {
  const listing = await run('conntrack', ['-L', '-f', 'ipv4', '-p', 'udp']);
  // A delete fails if the flow has ended in the meantime.
  for (const args of staleFlows(listing, view, scope))
    await run('conntrack', ['-D', '-p', 'udp', ...args]).catch(unlessRefused);
}

/** Deletes the DNS flows to a server that has gone. A resolver such as nginx's sends all its queries from one port. */
export async function forgetDnsFlows(port: number): Promise<void> {
  const args = ['-D', '-p', 'udp', '--orig-port-dst', '53', '--reply-port-src', String(port)];
  await run('conntrack', args).catch(unlessRefused);
}
