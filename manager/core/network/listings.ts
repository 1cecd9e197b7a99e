import type { NetworkAttachment } from '../../../shared/model/network.ts';
import type { Endpoint, NetworkService } from '../../../shared/protocol/network.ts';
import { portKey } from '../../../shared/util/address.ts';
import { sameContent } from '../../../shared/util/canonical.ts';
import type { AddressedTask } from '../state/network.ts';
import { isInternalOnly, routablePorts, routedPorts } from '../state/ports.ts';
import { isWanted } from '../state/queries.ts';
import type { State } from '../state/state.ts';
import { takeServiceAddress } from './addresses.ts';
import { grantedNetworks, publishersOf, spansNodes, wantedNetworks } from './attachments.ts';

// Keeps the records that nodes learn the cluster network from. A listing is one service's entry: its virtual address,
// its names on each network, and its routed ports.

/** Keeps the record of a network that a stack declares for as long as any service is on it. A user's network stays. */
export function syncNetwork(state: State, name: string): void {
  const { networks, specsByNetwork } = state.network;
  const before = networks.get(name);
  if (before && before.stack === undefined) return;
  const uses = [...specsByNetwork.of(name).values()].flatMap(({ stack, container }) =>
    (container.networks ?? []).filter((network) => network.name === name).map((network) => ({ stack, network })),
  );
  const creators = uses.filter(({ network }) => spansNodes(network));
  const creator = creators.find(({ stack }) => stack === before?.stack) ?? creators[0];
  const after = creator && { name, internal: creator.network.internal, stack: creator.stack };
  if (after && !sameContent(after, before ?? null)) networks.put(after);
  else if (!after && !uses.some(({ network }) => network.external)) networks.delete(name);
}

function merged(attachments: NetworkAttachment[]): NetworkService['networks'] {
  const aliases = new Map<string, string[]>();
  for (const network of attachments)
    aliases.set(network.name, [...(aliases.get(network.name) ?? []), ...network.aliases]);
  return [...aliases.keys()].sort().map((name) => ({ name, aliases: [...new Set(aliases.get(name))].sort() }));
}

/**
 * Whether a service's listing may have a port. A port that a service no longer publishes stays with its remaining
 * tasks, until a service that does publish it has tasks.
 */
function mayList(state: State, service: string, key: string): boolean {
  const { listingsByPort } = state.network;
  const wanting = new Set(publishersOf(state, key).map((spec) => spec.service));
  const holder = [...listingsByPort.of(key).keys()].find((name) => name !== service);
  if (holder === undefined) return wanting.size === 0 || wanting.has(service) || listingsByPort.of(key).has(service);
  return wanting.has(service) && !wanting.has(holder);
}

/**
 * Brings a service's listing up to date. The listing includes the names and ports of the service's older tasks, so that
 * a failed release takes nothing away. Ports come only from tasks with a cluster address: other tasks bind theirs.
 */
export function syncListing(state: State, name: string): void {
  const { listings, variantsByService, listingsByPort } = state.network;
  const [service, before] = [state.services.get(name), listings.get(name)];
  const variants = [...variantsByService.of(name).values()];
  const networks = merged([
    ...(service ? wantedNetworks(state, service.spec) : []),
    ...variants.flatMap(grantedNetworks),
  ]);
  const stack = service?.stack ?? variants[0]?.spec.stack;
  if (stack === undefined || networks.length === 0) {
    listings.delete(name);
    return;
  }
  const byKey = new Map(variants.flatMap(routedPorts).map((port) => [portKey(port), port]));
  const isIpv4Only = (key: string): boolean => variants.some(({ spec }) => routablePorts(spec).get(key)?.hostIp);
  const ports = [...byKey]
    .filter(([key]) => mayList(state, name, key))
    .map(([key, { published, protocol }]) => ({ published, protocol, ...(isIpv4Only(key) && { isIpv4Only: true }) }))
    .sort((a, b) => a.published - b.published || (a.protocol < b.protocol ? -1 : 1));
  const hasAddress = service ? service.reach?.endpointMode !== 'dnsrr' : before?.address !== undefined;
  const address = hasAddress ? (before?.address ?? takeServiceAddress(state)) : undefined;
  const after = { name, stack, address, networks, ports };
  if (before && sameContent(before, after)) return;
  for (const key of ports.map(portKey)) {
    for (const holder of [...listingsByPort.of(key).values()].filter((other) => other.name !== name))
      listings.put({ ...holder, ports: holder.ports.filter((port) => portKey(port) !== key) });
  }
  listings.put(after);
}

/** The ports at which every node answers for a task. */
export function listedPorts(state: State, task: AddressedTask): Endpoint['ports'] {
  return routedPorts(task).filter((port) => state.network.listingsByPort.of(portKey(port)).has(task.spec.service));
}

/**
 * Undefined for a task that must get no connections. It reads stored state, and not which agents are connected, so that
 * restarting the manager takes no task out of service.
 */
export function healthOf(state: State, task: AddressedTask): 'healthy' | 'awaited' | undefined {
  if (!isWanted(task) || state.nodes.get(task.nodeId)?.status !== 'ready') return undefined;
  if (task.status.up) return 'healthy';
  return task.status.awaitsHealth ? 'awaited' : undefined;
}

/**
 * A task's endpoint, without its names. `isServing` is true only for a healthy task: the caller decides whether one
 * that awaits its health check serves, since that depends on the service's other tasks.
 */
export function endpointOf(state: State, task: AddressedTask): Endpoint {
  const { id, nodeId, spec, grants } = task;
  const networks = grantedNetworks(task);
  return {
    taskId: id,
    service: spec.service,
    stack: spec.stack,
    slot: task.slot,
    nodeId,
    address: grants.address,
    networks: networks.map(({ name }) => name),
    isInternal: isInternalOnly(task) || undefined,
    resolvers: spec.container.settings?.dns,
    ports: listedPorts(state, task),
    isServing: healthOf(state, task) === 'healthy',
  };
}
