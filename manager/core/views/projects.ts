// What `plan`, `deploy` and `why` say about Compose projects, whose services are kept on one node.

import { SWARM_SOCKET } from '../../../shared/model/swarm-socket.ts';
import { Affinities, nodesOfService } from '../scheduler/affinity/affinities.ts';
import { type ColocationTarget, colocatedWith, colocationTargetOf, isProxy } from '../scheduler/affinity/colocation.ts';
import type { Component } from '../scheduler/affinity/components.ts';
import { ProjectPlacement } from '../scheduler/affinity/project-placement.ts';
import { type Project, projectOf } from '../scheduler/affinity/projects.ts';
import type { Service } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { namesOf } from '../storage/messages.ts';
import { pinsHolding } from '../storage/pinning.ts';

type TraefikSocket = Extract<ColocationTarget, { kind: 'proxy' }>;

const MAX_LISTED_NODES = 3;

const membersOf = (components: Component[]): Service[] => components.flatMap(({ definition }) => definition.members);
const verbFor = (services: Service[]): string => (services.length > 1 ? 'are' : 'is');

function projectsOf(state: State, services: Service[]): Project[] {
  return state.nodes.size > 1 ? [...new Set(services.flatMap(({ spec }) => projectOf(state, spec) ?? []))] : [];
}

/** Warns of a project that is spread over several nodes, and says why, or how to bring it together. */
export function splitWarning(state: State, project: Project): string[] {
  const placement = new ProjectPlacement(state, project, new Affinities(state), true);
  const [main, ...others] = placement.nodes;
  if (!main || others.length === 0) return [];
  const placed = placement.components.filter(({ node }) => node);
  const on = (node: unknown): Component[] => placed.filter((each) => each.node === node);
  const places = others.slice(0, MAX_LISTED_NODES).map((node) => {
    const members = membersOf(on(node));
    return `${namesOf(members)} ${verbFor(members)} on ${node.name}`;
  });
  const more = others.length > MAX_LISTED_NODES ? [`more on ${others.length - MAX_LISTED_NODES} other nodes`] : [];
  const split = `${project.stack} is split: ${[...places, ...more].join(', ')}, and the rest on ${main.name}`;
  if (placement.nodeForAll(placed, () => false))
    return [`${split}; "berth rebalance ${project.stack}" brings it together`];
  const causes = placement.nodes.slice(0, MAX_LISTED_NODES).flatMap((node) => {
    const obstacle = placement.obstacleOn(node, [...on(node), ...placed.filter((each) => each.node !== node)]);
    return obstacle ? `on ${node.name}, ${obstacle}` : [];
  });
  const hasVolumes = placed
    .flatMap((each) => each.memberSlots)
    .some(({ service }) => pinsHolding(state, service.spec, '1').some(({ kind }) => kind === 'volume'));
  const wayOut = hasVolumes ? '; "berth volume move" takes a volume to the rest' : '';
  return [`${split}, since no node suits all of it (${causes.join('; ') || 'its nodes take no new tasks'})${wayOut}`];
}

/**
 * A proxy that reads Docker's socket sees only its own node. Warns of the services that this keeps there, or leaves
 * unrouted.
 */
function proxyWarnings(state: State, { service: reader, target }: TraefikSocket, services: Service[]): string[] {
  const [node] = nodesOfService(state, reader.name);
  if (!node) return [];
  const isAway = ({ name }: Service): boolean => nodesOfService(state, name).some((each) => each !== node);
  const [away, kept] = [
    services.filter(isAway),
    services.filter((each) => !isAway(each) && projectOf(state, each.spec)),
  ];
  const sees = `${reader.name} reads Docker's socket, which shows only the containers on ${node.name}`;
  const setFree = `mount ${SWARM_SOCKET}:${target} in ${reader.name} in its place`;
  return [
    ...(kept.length > 0
      ? [`${sees}, so ${namesOf(kept)} ${verbFor(kept)} kept there; to set them free, ${setFree}`]
      : []),
    ...(away.length > 0
      ? [
          `${sees}, and doesn't route to ${namesOf(away)} elsewhere; ${setFree}, or have "berth rebalance" bring them together, as far as their data allows`,
        ]
      : []),
  ];
}

/** Warns of projects that are split over nodes, and of services that a proxy holds on its node or can't see. */
export function projectWarnings(state: State, services: Service[]): string[] {
  if (state.nodes.size < 2) return [];
  const behind = services.flatMap(({ name }) => (isProxy(state, name) ? colocatedWith(state, name) : []));
  const routed = new Map<TraefikSocket, Service[]>();
  for (const service of new Set([...services, ...behind])) {
    const proxy = service.replicas > 0 ? colocationTargetOf(state, service.spec) : undefined;
    if (proxy?.kind === 'proxy' && !routed.get(proxy)?.push(service)) routed.set(proxy, [service]);
  }
  return [
    ...projectsOf(state, services).flatMap((project) => splitWarning(state, project)),
    ...[...routed].flatMap(([proxy, each]) => proxyWarnings(state, proxy, each)),
  ];
}

/** Notes for projects that are on one node, so that users know why their services don't spread. */
export function projectNotes(state: State, services: Service[]): string[] {
  return projectsOf(state, services).flatMap(({ components }) => {
    const members = components.flatMap((definition) => definition.members);
    const [node, other] = new Set(members.flatMap(({ name }) => nodesOfService(state, name)));
    if (!node || other || components.length < 2) return [];
    return `${namesOf(members)} stay together on ${node.name}, and move as one; a replica count, a placement or x-berth.together: false lets a service spread`;
  });
}
