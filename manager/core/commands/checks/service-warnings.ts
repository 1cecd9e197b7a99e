// Warnings about a service's own settings: engine versions, mounted sockets and GPUs.

import { parseConstraint } from '../../../../shared/constraints/index.ts';
import type { ServiceSpec } from '../../../../shared/model/spec.ts';
import {
  isBindOf,
  linkPlaceOf,
  SOCKET_NAME,
  SWARM_SOCKET,
  socketFolder,
} from '../../../../shared/model/swarm-socket.ts';
import { engineWarnings } from '../../scheduler/filters/engine-version.ts';
import type { State } from '../../state/state.ts';

/**
 * Whether a service that mounts Docker's socket probably wants to see the whole cluster. Most such programs change
 * containers, or want one node's, and Berth's Swarm socket is no use to them.
 */
function mayWantCluster({ task: { container, placement } }: ServiceSpec): boolean {
  const wantsManager = (placement.constraints ?? [])
    .map(parseConstraint)
    .some(
      ({ left, right, test }) =>
        left.name === 'node.role' && !right && test('manager', undefined) && !test('worker', undefined),
    );
  return wantsManager || /(^|\/)traefik([:@]|$)/.test(container.image);
}

function socketWarnings(service: ServiceSpec): string[] {
  const { name, task } = service;
  const { mounts = [] } = task.container;
  const swarm = mounts.find((mount) => isBindOf(mount, SWARM_SOCKET));
  if (swarm) {
    const place = linkPlaceOf(task.container, swarm);
    if (place.kind !== 'nowhere') return [];
    return [
      `service ${name}: it loses ${swarm.target} when the manager restarts, since ${place.obstacle}; mount the folder ${socketFolder(SWARM_SOCKET)} instead, which has ${SOCKET_NAME} in it`,
    ];
  }
  const docker = mounts.find((mount) => isBindOf(mount, '/run/docker.sock'));
  if (!docker || !mayWantCluster(service)) return [];
  return [
    `service ${name}: Docker's socket shows only its own node's containers. To read the containers and services of every node, as Traefik's docker and swarm providers should, mount ${SWARM_SOCKET}:${docker.target}:ro instead`,
  ];
}

function serviceWarnings(state: State, service: ServiceSpec): string[] {
  const { name, task } = service;
  const { container } = task;
  const warnings = [...engineWarnings(state, name, container), ...socketWarnings(service)];
  if (container.runtime === 'nvidia' && !container.deviceRequests && !container.reservations?.generic) {
    warnings.push(
      `service ${name}: it asks for no GPU, so any that runtime: nvidia shows it may be held by another task`,
    );
  }
  return warnings;
}

/** Call this before the deploy is applied. */
export function warningsForServices(state: State, services: ServiceSpec[]): string[] {
  return services.flatMap((service) => serviceWarnings(state, service));
}
