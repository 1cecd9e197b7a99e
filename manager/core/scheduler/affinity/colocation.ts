// Finds the services that other services must share a node with, in their own stack or in another.

import { isBindOf } from '../../../../shared/model/swarm-socket.ts';
import { imageName } from '../../../../shared/model/writers.ts';
import { isPerNode } from '../../state/queries.ts';
import type { Service, Spec } from '../../state/records.ts';
import type { State } from '../../state/state.ts';

/**
 * A service with one task, whose node other services must run on. The `service` record is cached, so rely only on its
 * name and spec.
 */
export type ColocationTarget =
  /** It mounts Docker's socket at `target` for a Traefik, which therefore sees only the containers on that node. */
  | { kind: 'proxy'; service: Service; target: string; networks: Set<string> }
  /** Another service names its `container_name` in `network_mode: container:NAME`. */
  | { kind: 'network'; service: Service };

/** All the colocation targets of a cluster, as of one `servicesVersion`. */
interface ColocationTargets {
  version: number;
  proxies: Extract<ColocationTarget, { kind: 'proxy' }>[];
  /** By the `network_mode` that refers to them. */
  networks: Map<string | undefined, ColocationTarget>;
  names: Set<string>;
}

/** Whether the spec runs a Traefik with the Docker provider. The Swarm provider sees every node, and doesn't count. */
function isTraefik({ container: { image, entrypoint = [], command = [], environment = {} } }: Spec): boolean {
  const settings = [...entrypoint, ...command, ...Object.keys(environment)].join(' ');
  if (/providers[._]docker[._]swarmmode(?!=false)/i.test(settings)) return false;
  if (/providers[._]docker/i.test(settings)) return true;
  // No provider is set in the command or environment, so a config file sets it. Assume Docker's, unless Swarm's is
  // named.
  return imageName(image) === 'traefik' && !/providers[._]swarm/i.test(settings);
}

function socketTargetOf({ container }: Spec): string | undefined {
  return container.mounts?.find((mount) => isBindOf(mount, '/run/docker.sock'))?.target;
}

const hasOneTask = (service: Service): boolean => !isPerNode(service) && service.replicas === 1;

/** The service that mounts Docker's socket for a Traefik: Traefik itself, or a socket proxy in its stack. */
function proxyOf(state: State, traefik: Service): ColocationTargets['proxies'] {
  const stack = state.servicesByStack.of(traefik.stack).values();
  const socketProxies = [...stack].filter(({ spec }) => /socket-?proxy/.test(spec.container.image));
  const networks = new Set(traefik.spec.container.networks?.map(({ name }) => name));
  for (const service of [traefik, ...socketProxies]) {
    const target = socketTargetOf(service.spec);
    if (target && hasOneTask(service)) return [{ kind: 'proxy', service, target, networks }];
  }
  return [];
}

const cache = new WeakMap<State, ColocationTargets>();

function targetsIn(state: State): ColocationTargets {
  const known = cache.get(state);
  if (known?.version === state.servicesVersion) return known;
  const services = [...state.services.values()];
  const traefiks = services.filter(({ spec }) => isTraefik(spec)).sort((a, b) => (a.name < b.name ? -1 : 1));
  const proxies = traefiks.flatMap((each) => proxyOf(state, each));
  const modes = new Set(services.map(({ spec }) => spec.container.networkMode));
  const networks: ColocationTargets['networks'] = new Map();
  for (const service of services) {
    const mode = `container:${service.spec.container.settings?.containerName}`;
    if (modes.has(mode) && hasOneTask(service)) networks.set(mode, { kind: 'network', service });
  }
  const names = new Set([...proxies, ...networks.values()].map(({ service }) => service.name));
  const found = { version: state.servicesVersion, proxies, networks, names };
  cache.set(state, found);
  return found;
}

export function isColocationTarget(state: State, name: string): boolean {
  return targetsIn(state).names.has(name);
}

export function isProxy(state: State, name: string): boolean {
  return targetsIn(state).proxies.some(({ service }) => service.name === name);
}

/**
 * The service that a spec's tasks must share a node with: the container whose network they join, or else the proxy that
 * their `traefik.*` labels are for. Of several proxies, the stack's own wins, then one on a shared network.
 */
export function colocationTargetOf(
  state: State,
  { stack, service: name, container }: Spec,
): ColocationTarget | undefined {
  const { proxies, networks: owners } = targetsIn(state);
  const owner = owners.get(container.networkMode);
  if (owner || proxies.length === 0 || isProxy(state, name)) return owner;
  const { labels = {}, networks = [] } = container;
  if (labels['traefik.enable'] === 'false' || !Object.keys(labels).some((key) => key.startsWith('traefik.')))
    return undefined;
  return (
    proxies.find(({ service }) => service.stack === stack) ??
    proxies.find((proxy) => networks.some((network) => proxy.networks.has(network.name))) ??
    proxies[0]
  );
}

export function colocatedWith(state: State, colocationTarget: string): Service[] {
  return [...state.services.values()].filter(
    ({ spec }) => colocationTargetOf(state, spec)?.service.name === colocationTarget,
  );
}
