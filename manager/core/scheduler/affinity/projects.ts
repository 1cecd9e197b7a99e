// Works out which services of a stack stay on one node, as they would under Compose.

import type { Placement } from '../../../../shared/model/placement.ts';
import { baseOf, isPerNode, someOf } from '../../state/queries.ts';
import type { Service, Spec, Task } from '../../state/records.ts';
import type { State } from '../../state/state.ts';
import { dataOf, pinsOn } from '../../storage/mounts.ts';
import { type ColocationTarget, colocationTargetOf, isColocationTarget } from './colocation.ts';
import { type Group, groupOf, groupsOf } from './groups.ts';

/**
 * Which services make up a component: a group, or a single service. A project is split only between components. The
 * records in `members` are cached, so rely only on their names and specs.
 */
export interface ComponentDefinition {
  members: Service[];
  group: Group | undefined;
  /** The service of another stack that these services must share a node with. */
  colocationTarget: ColocationTarget | undefined;
}

/**
 * The services of a stack that go on one node if any suits them all. Unlike a group, a project is split if none does.
 */
export interface Project {
  stack: string;
  components: ComponentDefinition[];
  byService: Map<string, ComponentDefinition>;
  /** The names of the project's services that are colocation targets. */
  colocationTargets: string[];
  /** The other stacks that have a colocation target of this project's services. */
  colocatedStacks: string[];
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
  if (colocationTargetOf(state, service.spec) || isColocationTarget(state, service.name)) return true;
  return service.replicas === 1 && isPlain(service);
}

function projectIn(state: State, stack: string, groups: Map<string, Group>): Project | undefined {
  const services = [...state.servicesByStack.of(stack).values()].filter((service) => belongs(state, service));
  const byService = new Map<string, ComponentDefinition>();
  for (const service of services.sort((a, b) => (a.name < b.name ? -1 : 1))) {
    const group = groups.get(service.name);
    const definition = byService.get(service.name) ?? {
      members: group?.members ?? [service],
      group,
      colocationTarget: undefined,
    };
    const colocationTarget = colocationTargetOf(state, service.spec);
    if (colocationTarget?.service.stack !== stack) definition.colocationTarget ??= colocationTarget;
    if (!byService.has(service.name)) for (const { name } of definition.members) byService.set(name, definition);
  }
  const components = [...new Set(byService.values())];
  const colocationTargets = services.flatMap(({ name }) => (isColocationTarget(state, name) ? name : []));
  // A single task with nothing to stay with is no project.
  const isProject =
    components.length > 1 ||
    components[0]?.colocationTarget ||
    colocationTargets.length > 0 ||
    services.some(({ replicas }) => replicas > 1);
  const colocatedStacks = [
    ...new Set(components.flatMap(({ colocationTarget }) => colocationTarget?.service.stack ?? [])),
  ];
  return isProject ? { stack, components, byService, colocationTargets, colocatedStacks } : undefined;
}

const cache = new WeakMap<object, Project | undefined>();

function projectOfStack(state: State, stack: string): Project | undefined {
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
