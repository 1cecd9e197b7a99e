// Which services of a stack stay on one node, as they would under Compose.
import type { Placement } from '../../../../shared/model/placement.ts';
import { baseOf, isPerNode, someOf } from '../../state/queries.ts';
import type { Service, Spec, Task } from '../../state/records.ts';
import type { State } from '../../state/state.ts';
import { dataOf, pinsOn } from '../../storage/mounts.ts';
import { type Companion, companionOf, isCompanion } from './companions.ts';
import { type Group, groupOf, groupsOf } from './groups.ts';

/** What can't be split: a group, or one service. The records are as they were when it was worked out. */
export interface Part {
  members: Service[];
  group: Group | undefined;
  /** Of another stack. */
  companion: Companion | undefined;
}

/** The services of a stack that go on one node if any suits them all. Unlike a group, a project is split when none does. */
export interface Project {
  stack: string;
  parts: Part[];
  byService: Map<string, Part>;
  /** Its services that others have to be with. */
  companions: string[];
  /** The stacks of its parts' companions. */
  companionStacks: string[];
}

/** A service with any of these has said where it wants to run. */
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

/** Whether a service stays with its stack while it has one replica. */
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
  if (companionOf(state, service.spec) || isCompanion(state, service.name)) return true;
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
  const companions = services.flatMap(({ name }) => (isCompanion(state, name) ? name : []));
  const isTied =
    parts.length > 1 || parts[0]?.companion || companions.length > 0 || services.some(({ replicas }) => replicas > 1);
  const companionStacks = [...new Set(parts.flatMap(({ companion }) => companion?.service.stack ?? []))];
  return isTied ? { stack, parts, byService, companions, companionStacks } : undefined;
}

const remembered = new WeakMap<object, Project | undefined>();

export function projectOfStack(state: State, stack: string): Project | undefined {
  // A new grouping is made whenever a service changes.
  const grouping = groupsOf(state, stack);
  if (!remembered.has(grouping)) remembered.set(grouping, projectIn(state, stack, grouping.byService));
  return remembered.get(grouping);
}

export function projectOf(state: State, { stack, service }: Pick<Spec, 'stack' | 'service'>): Project | undefined {
  const project = projectOfStack(state, stack);
  return project?.byService.has(service) ? project : undefined;
}

/** Whether no other node could take the task over, for its own data or that of its group or project. */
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
