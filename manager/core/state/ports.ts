import type { Port } from '../../../shared/model/network.ts';
import type { Endpoint } from '../../../shared/protocol/network.ts';
import { portKey } from '../../../shared/util/address.ts';
import type { Grants, Spec, Task } from './records.ts';

// Which of a task's published ports the cluster network routes, and which the task binds on its node.

type RoutablePort = Endpoint['ports'][number];

const routable = new WeakMap<Spec, ReadonlyMap<string, Port & RoutablePort>>();

function isRoutable(port: Port): port is Port & RoutablePort {
  const { mode, published, publishedEnd, protocol, hostIp } = port;
  const isOnePort = published !== undefined && publishedEnd === undefined;
  return mode === 'ingress' && isOnePort && protocol !== 'sctp' && (!hostIp || hostIp === '0.0.0.0');
}

/**
 * The published ports that the cluster network can serve on every node, by keys like `8080/tcp`. A port that the file
 * lists twice, as for IPv4 and IPv6, is left to Docker.
 */
export function routablePorts(spec: Spec): ReadonlyMap<string, Port & RoutablePort> {
  let ports = routable.get(spec);
  if (!ports) {
    const all = spec.container.ports ?? [];
    const counts = new Map<string, number>();
    for (const key of all.map(portKey)) counts.set(key, (counts.get(key) ?? 0) + 1);
    const single = all.filter(isRoutable).filter((port) => counts.get(portKey(port)) === 1);
    ports = new Map(single.map((port) => [portKey(port), port]));
    routable.set(spec, ports);
  }
  return ports;
}

/** Whether all of a task's networks are internal. As under Compose, none of such a task's ports is published. */
export function isInternalOnly({ spec, grants }: Pick<Task, 'spec' | 'grants'>): boolean {
  const { networks = [] } = spec.container;
  const shared = grants?.network?.shared;
  return (
    networks.length > 0 && networks.every((own) => (shared?.find(({ name }) => name === own.name) ?? own).internal)
  );
}

/** Whether the cluster network routes a published port to the task, which then doesn't bind that port on its node. */
export function isRouted({ spec, grants }: Pick<Task, 'spec' | 'grants'>, port: Port): boolean {
  const key = portKey(port);
  return grants?.address !== undefined && routablePorts(spec).has(key) && !grants.network?.bound?.includes(key);
}

/** The published ports that the cluster network routes to the task. */
export function routedPorts(task: Pick<Task, 'spec' | 'grants'>): RoutablePort[] {
  if (isInternalOnly(task)) return [];
  return [...routablePorts(task.spec).values()]
    .filter((port) => isRouted(task, port))
    .map(({ published, target, protocol }) => ({ published, target, protocol }));
}

/** The spec's ports, with each range narrowed to the port that was granted. */
export function grantedPorts(spec: Spec, grants: Grants | undefined): Port[] {
  const granted = (grants?.hostPorts ?? []).values();
  return (spec.container.ports ?? []).map(({ publishedEnd, ...port }) =>
    publishedEnd === undefined ? port : { ...port, published: granted.next().value },
  );
}
