import { isPerNode, priorityOf } from '../state/queries.ts';
import type { Service } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { isColocationTarget } from './affinity/colocation.ts';
import { groupOf } from './affinity/groups.ts';
import { projectOf } from './affinity/projects.ts';
import { ENOUGH_NODES } from './eligibility.ts';
import { judgeOf } from './judge.ts';

/** The project or group that a service is placed with, or else the service itself. Compare the results by identity. */
export function projectOrGroupOf(state: State, service: Service): object {
  return projectOf(state, service.spec) ?? groupOf(state, service.spec) ?? service;
}

/** Sorts services into the order in which they choose nodes. Ties go by name. */
export function inPlacingOrder(state: State, services: Service[]): Service[] {
  if (services.length < 2) return services;
  const keyed = services.map((service) => {
    const { placement, container } = service.spec;
    const wholeDevices = container.deviceRequests?.filter(
      (request) => !request.shared && request.memoryBytes === undefined,
    );
    const key = [
      // Last come the services whose place depends on where others are.
      placement.near || container.shares || (placement.awayFrom && isPerNode(service)) ? 1 : 0,
      -priorityOf(service.spec),
      // Colocation targets come before the services that have to join them.
      isColocationTarget(state, service.name) ? 0 : 1,
      // Then the most constrained: fewest eligible nodes, most exclusive devices, limits on replicas per node.
      isPerNode(service) ? 1 : judgeOf(state, service.spec).eligibility().count(ENOUGH_NODES),
      -(wholeDevices?.length ?? 0),
      placement.distinctHosts || placement.distinctProperty || placement.maxReplicasPerNode ? 0 : 1,
      // Then the largest.
      -(container.reservations?.memoryBytes ?? 0),
      -(container.reservations?.cpus ?? 0),
    ];
    return { service, key };
  });
  keyed.sort((a, b) => {
    const index = a.key.findIndex((part, at) => part !== b.key[at]);
    return index < 0 ? (a.service.name < b.service.name ? -1 : 1) : (a.key[index] ?? 0) - (b.key[index] ?? 0);
  });
  // Members of a project or group are placed one after another, so that no other service takes the room that the first
  // member found for all of them.
  const byOwner = new Map<object, Service[]>();
  for (const { service } of keyed) {
    const owner = projectOrGroupOf(state, service);
    if (!byOwner.get(owner)?.push(service)) byOwner.set(owner, [service]);
  }
  return [...byOwner.values()].flat();
}
