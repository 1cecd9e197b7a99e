import { isPerNode, priorityOf } from '../state/queries.ts';
import type { Service } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { isCompanion } from './affinity/companions.ts';
import { groupOf } from './affinity/groups.ts';
import { projectOf } from './affinity/projects.ts';
import { PLENTY } from './eligibility.ts';
import { judgeOf } from './judge.ts';

/** The same for all services that are placed as one. */
export function companyOf(state: State, service: Service): object {
  return projectOf(state, service.spec) ?? groupOf(state, service.spec) ?? service;
}

/**
 * The order in which services get their pick of the nodes: those that follow others, or go everywhere that
 * others aren't, after the rest, then by priority, then services that others have to be with, then the most constrained first, then the largest first.
 */
export function inPlacingOrder(state: State, services: Service[]): Service[] {
  if (services.length < 2) return services;
  const keyed = services.map((service) => {
    const { placement, container } = service.spec;
    const wholeDevices = container.deviceRequests?.filter(
      (request) => !request.shared && request.memoryBytes === undefined,
    );
    const key = [
      placement.near || container.shares || (placement.awayFrom && isPerNode(service)) ? 1 : 0,
      -priorityOf(service.spec),
      isCompanion(state, service.name) ? 0 : 1,
      isPerNode(service) ? 1 : judgeOf(state, service.spec).eligibility().count(PLENTY),
      -(wholeDevices?.length ?? 0),
      placement.distinctHosts || placement.distinctProperty || placement.maxReplicasPerNode ? 0 : 1,
      -(container.reservations?.memoryBytes ?? 0),
      -(container.reservations?.cpus ?? 0),
    ];
    return { service, key };
  });
  keyed.sort((a, b) => {
    const index = a.key.findIndex((part, at) => part !== b.key[at]);
    return index < 0 ? (a.service.name < b.service.name ? -1 : 1) : (a.key[index] ?? 0) - (b.key[index] ?? 0);
  });
  // The members of a project or a group go one after another, so that nobody takes the room that the first has found for all.
  const turns = new Map<object, Service[]>();
  for (const { service } of keyed) {
    const owner = companyOf(state, service);
    if (!turns.get(owner)?.push(service)) turns.set(owner, [service]);
  }
  return [...turns.values()].flat();
}
