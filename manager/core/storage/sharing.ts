import { dataKey } from '../state/pins.ts';
import { isPerNode } from '../state/queries.ts';
import type { Service } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { dataOf, describe, isAnonymousData, isSharedOn, type Mounted } from './mounts.ts';

// Finds what a stack's services share on a node. The scheduler makes groups from that.

/** Something on a node that several services use. */
export interface Sharing {
  /** The shared thing, in words for messages. */
  what: string;
  services: Service[];
  kind: 'container' | 'data' | 'network';
}

interface Use {
  service: Service;
  mounted: Mounted;
}

const NAMESPACES = { network: 'network', pid: 'processes', ipc: 'IPC namespace' } as const;

/** The services whose containers a spec needs on its node, each with what it shares: a namespace, or volumes. */
export function providersOf({ container: { shares } }: Service['spec']): [service: string, what: string][] {
  if (!shares) return [];
  const namespaces = Object.entries(NAMESPACES).flatMap(([key, what]): [string, string][] => {
    const provider = shares[key as keyof typeof NAMESPACES];
    return provider ? [[provider, what]] : [];
  });
  return [...namespaces, ...(shares.volumesFrom ?? []).map(({ service }): [string, string] => [service, 'volumes'])];
}

/** The services that use the namespaces or volumes of this spec's containers. */
export function consumersOf(state: State, { stack, service }: Service['spec']): Service[] {
  const services = [...state.servicesByStack.of(stack).values()];
  return services.filter(({ spec }) => providersOf(spec).some(([provider]) => provider === service));
}

function containerSharings(services: Service[]): Sharing[] {
  const byName = new Map(services.map((service) => [service.name, service]));
  return services.flatMap((consumer) =>
    providersOf(consumer.spec).flatMap(([name, what]): Sharing[] => {
      const provider = byName.get(name);
      return provider ? [{ what: `the ${what} of ${name}`, services: [provider, consumer], kind: 'container' }] : [];
    }),
  );
}

/**
 * Whether sharing this mount needs one node. A volume with `sticky: false` still belongs to one node, while a path or
 * host volume with `sticky: false` is declared to be the same on all.
 */
export function isNodeLocal(state: State, mounted: Mounted): boolean {
  if (mounted.kind === 'volume') return !isSharedOn(state, undefined, mounted);
  return mounted.sticky ?? !isSharedOn(state, undefined, mounted);
}

function foldersAbove(path: string): string[] {
  return [...path.matchAll(/(?<=.)\//g)].map(({ index }) => path.slice(0, index));
}

/** Node-local data that several services mount and at least one writes to. A path inside another's path counts. */
function dataSharings(state: State, services: Service[]): Sharing[] {
  const uses = new Map<string, Use[]>();
  for (const service of services) {
    for (const mounted of dataOf(state, service.spec, '1')) {
      if (isAnonymousData(mounted)) continue;
      const use = { service, mounted };
      if (isNodeLocal(state, mounted) && !uses.get(dataKey(mounted))?.push(use)) uses.set(dataKey(mounted), [use]);
    }
  }
  return [...uses.values()].flatMap((same): Sharing[] => {
    const { mounted } = same[0] as Use;
    const above = mounted.kind === 'path' ? foldersAbove(mounted.name) : [];
    const all = [...same, ...above.flatMap((name) => uses.get(dataKey({ kind: 'path', name })) ?? [])];
    const users = [...new Set(all.map(({ service }) => service))];
    const isWritten = all.some((use) => use.mounted.writes);
    return users.length > 1 && isWritten ? [{ what: describe(mounted), services: users, kind: 'data' }] : [];
  });
}

/** Networks that exist on one node only: local ones, and those with a fixed address. */
function networkSharings(services: Service[]): Sharing[] {
  const users = new Map<string, Service[]>();
  const local = new Set<string>();
  for (const service of services) {
    for (const { name, isLocal, ipv4Address, ipv6Address } of service.spec.container.networks ?? []) {
      if (!users.get(name)?.push(service)) users.set(name, [service]);
      if (isLocal || ipv4Address || ipv6Address) local.add(name);
    }
  }
  return [...users]
    .filter(([name, attached]) => local.has(name) && attached.length > 1)
    .map(([name, attached]) => ({ what: `the network ${name}`, services: attached, kind: 'network' }));
}

function isOnHostOnly({ spec: { container } }: Service): boolean {
  const hasLoopbackPort = container.ports?.some(({ hostIp = '' }) => /^(127\.|::1$)/.test(hostIp));
  return hasLoopbackPort || container.networks?.some((each) => each.ipv4Address ?? each.ipv6Address) === true;
}

/** A service on the host's network reaches a loopback port, or a fixed address, only on its own node. */
function hostSharings(services: Service[]): Sharing[] {
  const replicated = services.filter((service) => !isPerNode(service));
  const onHost = replicated.filter(({ spec }) => spec.container.networkMode === 'host');
  const local = replicated.filter((service) => service.spec.container.networkMode !== 'host' && isOnHostOnly(service));
  if (onHost.length === 0 || local.length === 0) return [];
  return [{ what: "their host's own addresses", services: [...local, ...onHost], kind: 'network' }];
}

/** Everything that the services share. Shared containers come first, because a task can't start without them. */
export function sharingsOf(state: State, services: Service[]): Sharing[] {
  return [
    ...containerSharings(services),
    ...dataSharings(state, services),
    ...networkSharings(services),
    ...hostSharings(services),
  ];
}
