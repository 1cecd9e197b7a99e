// Services that others have to be on one node with, whatever their stacks.
import { isBindOf } from '../../../../shared/model/swarm-socket.ts';
import { imageName } from '../../../../shared/model/writers.ts';
import { isPerNode } from '../../state/queries.ts';
import type { Service, Spec } from '../../state/records.ts';
import type { State } from '../../state/state.ts';

/** Its record is as it was when the list was made: only its name and spec hold. */
export type Companion =
  /** It mounts Docker's socket at `target`, for a Traefik that therefore sees only that node's containers. */
  | { kind: 'proxy'; service: Service; target: string; networks: Set<string> }
  /** Its `container_name` is in another service's `network_mode: container:NAME`. */
  | { kind: 'network'; service: Service };

interface Companions {
  version: number;
  proxies: Extract<Companion, { kind: 'proxy' }>[];
  /** By `network_mode`. */
  networks: Map<string | undefined, Companion>;
  names: Set<string>;
}

function isTraefik({ container: { image, entrypoint = [], command = [], environment = {} } }: Spec): boolean {
  const settings = [...entrypoint, ...command, ...Object.keys(environment)].join(' ');
  if (/providers[._]docker[._]swarmmode(?!=false)/i.test(settings)) return false;
  if (/providers[._]docker/i.test(settings)) return true;
  // Its providers are in a file.
  return imageName(image) === 'traefik' && !/providers[._]swarm/i.test(settings);
}

function socketTargetOf({ container }: Spec): string | undefined {
  return container.mounts?.find((mount) => isBindOf(mount, '/run/docker.sock'))?.target;
}

const hasOneTask = (service: Service): boolean => !isPerNode(service) && service.replicas === 1;

/** Traefik itself, or a socket proxy in its stack. */
function proxyOf(state: State, traefik: Service): Companions['proxies'] {
  const stack = state.servicesByStack.of(traefik.stack).values();
  const socketProxies = [...stack].filter(({ spec }) => /socket-?proxy/.test(spec.container.image));
  const networks = new Set(traefik.spec.container.networks?.map(({ name }) => name));
  for (const service of [traefik, ...socketProxies]) {
    const target = socketTargetOf(service.spec);
    if (target && hasOneTask(service)) return [{ kind: 'proxy', service, target, networks }];
  }
  return [];
}

const remembered = new WeakMap<State, Companions>();

function companionsIn(state: State): Companions {
  const known = remembered.get(state);
  if (known?.version === state.servicesVersion) return known;
  const services = [...state.services.values()];
  const traefiks = services.filter(({ spec }) => isTraefik(spec)).sort((a, b) => (a.name < b.name ? -1 : 1));
  const proxies = traefiks.flatMap((each) => proxyOf(state, each));
  const modes = new Set(services.map(({ spec }) => spec.container.networkMode));
  const networks: Companions['networks'] = new Map();
  for (const service of services) {
    const mode = `container:${service.spec.container.settings?.containerName}`;
    if (modes.has(mode) && hasOneTask(service)) networks.set(mode, { kind: 'network', service });
  }
  const names = new Set([...proxies, ...networks.values()].map(({ service }) => service.name));
  const found = { version: state.servicesVersion, proxies, networks, names };
  remembered.set(state, found);
  return found;
}

export function isCompanion(state: State, name: string): boolean {
  return companionsIn(state).names.has(name);
}

export function isProxy(state: State, name: string): boolean {
  return companionsIn(state).proxies.some(({ service }) => service.name === name);
}

/** The container whose network it shares, or else the proxy that its labels are for: its own stack's, or one on a network of its. */
export function companionOf(state: State, { stack, service: name, container }: Spec): Companion | undefined {
  const { proxies, networks: lenders } = companionsIn(state);
  const lender = lenders.get(container.networkMode);
  if (lender || proxies.length === 0 || isProxy(state, name)) return lender;
  const { labels = {}, networks = [] } = container;
  if (labels['traefik.enable'] === 'false' || !Object.keys(labels).some((key) => key.startsWith('traefik.')))
    return undefined;
  return (
    proxies.find(({ service }) => service.stack === stack) ??
    proxies.find((proxy) => networks.some((network) => proxy.networks.has(network.name))) ??
    proxies[0]
  );
}

export function servicesWith(state: State, companion: string): Service[] {
  return [...state.services.values()].filter(({ spec }) => companionOf(state, spec)?.service.name === companion);
}
