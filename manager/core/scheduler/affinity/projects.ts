// Works out which services of a stack stay on one node, as they would under Compose.

import type { Placement } from '../../../../shared/model/placement.ts';
import { baseOf, isPerNode, someOf } from '../../state/queries.ts';
import type { Service, Spec, Task } from '../../state/records.ts';
import type { State } from '../../state/state.ts';
import { dataOf, pinsOn } from '../../storage/mounts.ts';
import { type Companion, companionOf, isColocationTarget } from './companions.ts';
import { type Group, groupOf, groupsOf } from './groups.ts';

/**
 * The smallest piece that a project can be split into: a group, or a single service. The records in `members` are
 * cached, so rely only on their names and specs.
 */
export interface Part {
  members: Service[];
  group: Group | undefined;
  /** The service of another stack that these services must share a node with. */
  companion: Companion | undefined;
}

/**
 * The services of a stack that go on one node if any suits them all. Unlike a group, a project is split if none does.
 */
export interface Project {
  stack: string;
  parts: Part[];
  byService: Map<string, Part>;
  /** The names of the project's services that are colocation targets. */
  companions: string[];
  /** The other stacks that have a colocation target of this project's services. */
  companionStacks: string[];
}

/** A service with any of these settings has said where it wants to run, and is not part of the project. */
const ASKS_FOR_PLACEMENT = [
  'constraints',
  'spreadOver',
  'strategy',
  'maxReplicasPerNode',
  'distinctHosts',
  'distinctProperty',
  'near',
  'awayFrom',
] satisfies (keyof Placement)[];

/** Whether a service belongs to its stack's project while it has one replica. */
export function isPlain({ together, mode, schedule, asksForReplicas, updateConfig, spec }: Service): boolean {
  const hasNoMode = mode === 'replicated' || (mode === 'replicated-job' && schedule !== undefined);
  return (
    together ??
    (hasNoMode && !asksForReplicas && !updateConfig && ASKS_FOR_PLACEMENT.every((key) => !spec.placement[key]))
  );
}

function belongs(state: State, service: Service): boolean {
  if (isPerNode(service) || service.replicas === 0) return false;
  if (service.together !== undefined) return service.together;
  if (companionOf(state, service.spec) || isColocationTarget(state, service.name)) return true;
  return service.replicas === 1 && isPlain(service);
}

function projectIn(state: State, stack: string, groups: Map<string, Group>): Project | undefined {
  const services = [...state.servicesByStack.of(stack).values()].filter((service) => belongs(state, service));
  const byService = new Map<string, Part>();
  for (const service of services.sort((a, b) => (a.name < b.name ? -1 : 1))) {
    const group = groups.get(service.name);
    const part = byService.get(service.name) ?? { members: group?.members ?? [service], group, companion: undefined };
    const companion = companionOf(state, service.spec);
    if (companion?.service.stack !== stack) part.companion ??= companion;
    if (!byService.has(service.name)) for (const { name } of part.members) byService.set(name, part);
  }
  const parts = [...new Set(byService.values())];
  const companions = services.flatMap(({ name }) => (isColocationTarget(state, name) ? name : []));
  // A single task with nothing to stay with is no project.
  const isProject =
    parts.length > 1 || parts[0]?.companion || companions.length > 0 || services.some(({ replicas }) => replicas > 1);
  const companionStacks = [...new Set(parts.flatMap(({ companion }) => companion?.service.stack ?? []))];
  return isProject ? { stack, parts, byService, companions, companionStacks } : undefined;
}

const cache = new WeakMap<object, Project | undefined>();

export function projectOfStack(state: State, stack: string): Project | undefined {
  // The grouping is the cache's key, because `groupsOf` makes a new one whenever a service changes.
  const grouping = groupsOf(state, stack);
  if (!cache.has(grouping)) cache.set(grouping, projectIn(state, stack, grouping.byService));
  return cache.get(grouping);
}

export function projectOf(state: State, { stack, service }: Pick<Spec, 'stack' | 'service'>): Project | undefined {
  const project = projectOfStack(state, stack);
  return project?.byService.has(service) ? project : undefined;
}

/** Whether the task's data, or that of its group or project, keeps any other node from taking the task over. */
export function isHeldOnNode(state: State, task: Task): boolean {
  const { spec, nodeId } = task;
  const project = projectOf(state, spec);
  if (project && someOf(state.pins.byNode.of(nodeId ?? '').values(), ({ service }) => project.byService.has(service)))
    return true;
  const specs = [spec, ...(groupOf(state, spec)?.members.map((member) => member.spec) ?? [])];
  return specs.some(
    (each) =>
      each.placement.projectNodeId !== undefined ||
      dataOf(state, each, baseOf(task)).some((own) => pinsOn(state, nodeId, own)),
  );
}
