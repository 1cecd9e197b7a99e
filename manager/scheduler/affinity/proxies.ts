// A Traefik that reads Docker's own socket sees the containers of one node, so the services that it routes to belong there.
import { isBindOf } from '../../../shared/swarm-socket.ts';
import { imageName } from '../../../shared/twins.ts';
import { isPerNode } from '../../state/queries.ts';
import type { Service, Spec } from '../../state/records.ts';
import type { State } from '../../state/state.ts';

export interface LabelProxy {
  /** The service that mounts Docker's socket: Traefik, or a socket proxy in its stack. */
  reader: Service;
  /** The path of that mount in its container. */
  target: string;
  networks: Set<string>;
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

function proxyOf(state: State, traefik: Service): LabelProxy[] {
  const stack = state.servicesByStack.of(traefik.stack).values();
  const socketProxies = [...stack].filter(({ spec }) => /socket-?proxy/.test(spec.container.image));
  const networks = new Set(traefik.spec.container.networks?.map(({ name }) => name));
  for (const reader of [traefik, ...socketProxies]) {
    const target = socketTargetOf(reader.spec);
    if (target && !isPerNode(reader) && reader.replicas === 1) return [{ reader, target, networks }];
  }
  return [];
}

const remembered = new WeakMap<State, { version: number; proxies: LabelProxy[] }>();

/** The records are as they were when the list was made: only their names and specs hold. */
export function proxiesIn(state: State): LabelProxy[] {
  let known = remembered.get(state);
  if (known?.version !== state.servicesVersion) {
    const traefiks = [...state.services.values()].filter(({ spec }) => isTraefik(spec));
    const proxies = traefiks.sort((a, b) => (a.name < b.name ? -1 : 1)).flatMap((each) => proxyOf(state, each));
    known = { version: state.servicesVersion, proxies };
    remembered.set(state, known);
  }
  return known.proxies;
}

export function isProxy(state: State, service: string): boolean {
  return proxiesIn(state).some(({ reader }) => reader.name === service);
}

/** The proxy that a service's container labels are meant for: its own stack's, or else one on a network of its. */
export function proxyFor(state: State, { stack, service, container }: Spec): LabelProxy | undefined {
  const proxies = proxiesIn(state);
  if (proxies.length === 0 || isProxy(state, service)) return undefined;
  const { labels = {}, networks = [] } = container;
  if (labels['traefik.enable'] === 'false' || !Object.keys(labels).some((key) => key.startsWith('traefik.')))
    return undefined;
  return (
    proxies.find(({ reader }) => reader.stack === stack) ??
    proxies.find((proxy) => networks.some(({ name }) => proxy.networks.has(name))) ??
    proxies[0]
  );
}

export function servicesBehind(state: State, reader: string): Service[] {
  return [...state.services.values()].filter(({ spec }) => proxyFor(state, spec)?.reader.name === reader);
}
