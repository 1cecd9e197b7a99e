import { parseConstraint } from '../../shared/constraints/index.ts';
import type { ServiceSpec } from '../../shared/model/spec.ts';
import { isBindOf, linkPlaceOf, SOCKET_NAME, SWARM_SOCKET, socketFolder } from '../../shared/swarm-socket.ts';
import { engineWarnings } from '../scheduler/filters/engine-version.ts';
import { isTiedToOneNode } from '../state/queries.ts';
import type { State } from '../state/state.ts';

function socketWarnings(state: State, { name, task: { container, placement } }: ServiceSpec): string[] {
  const { mounts = [] } = container;
  const docker = mounts.find((mount) => isBindOf(mount, '/run/docker.sock'));
  const swarm = mounts.find((mount) => isBindOf(mount, SWARM_SOCKET));
  if (!docker && !swarm) return [];
  const constraints = (placement.constraints ?? []).map(parseConstraint);
  const nodes = [...state.nodes.values()].filter((node) => constraints.every(({ holds }) => holds(node)));
  if (!swarm) {
    const wantsManager = constraints.some(
      ({ left, right, test }) =>
        left.name === 'node.role' && !right && test('manager', undefined) && !test('worker', undefined),
    );
    if (!wantsManager && !nodes.some(({ role }) => role === 'manager')) return [];
    return [
      `service ${name}: Docker's socket shows one node's containers, and none of Berth's services. If it reads Swarm's API, as Traefik's swarm provider does, mount ${SWARM_SOCKET}:${docker?.target} instead`,
    ];
  }
  const warnings: string[] = [];
  const worker = nodes.find(({ role }) => role !== 'manager');
  if (worker && !isTiedToOneNode(placement)) {
    warnings.push(
      `service ${name}: ${SWARM_SOCKET} is only where a manager runs, and it may be placed on the worker ${worker.name}; give it the constraint node.role == manager`,
    );
  }
  const place = linkPlaceOf(container, swarm);
  if (place.kind === 'nowhere') {
    warnings.push(
      `service ${name}: it loses ${swarm.target} when the manager restarts, since ${place.obstacle}; mount the folder ${socketFolder(SWARM_SOCKET)} instead, which has ${SOCKET_NAME} in it`,
    );
  }
  return warnings;
}

function serviceWarnings(state: State, service: ServiceSpec): string[] {
  const { name, task } = service;
  const { container } = task;
  const warnings = [...engineWarnings(state, name, container), ...socketWarnings(state, service)];
  if (container.runtime === 'nvidia' && !container.deviceRequests) {
    warnings.push(
      `service ${name}: it asks for no GPU, so any that runtime: nvidia shows it may be held by another task`,
    );
  }
  return warnings;
}

/** What a deploy does that its author may not expect. Ask before it is applied. */
export function warningsFor(state: State, services: ServiceSpec[]): string[] {
  return services.flatMap((service) => serviceWarnings(state, service));
}
