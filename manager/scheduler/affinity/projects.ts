// Which services of a stack stay on one node, as they would under Compose.
import type { Placement } from '../../../shared/model/placement.ts';
import { type Group, groupsOf } from '../../data/groups.ts';
import { isPerNode } from '../../state/queries.ts';
import type { Service, Spec } from '../../state/records.ts';
import type { State } from '../../state/state.ts';
import { isProxy, type LabelProxy, proxyFor } from './proxies.ts';

/** What can't be split: a group, or one service. The records are as they were when it was worked out. */
export interface Part {
  members: Service[];
  group: Group | undefined;
  /** A proxy of another stack that has to be on its node. */
  proxy: LabelProxy | undefined;
}

/** The services of a stack that go on one node if any suits them all. Unlike a group, a project is split when none does. */
export interface Project {
  stack: string;
  parts: Part[];
  byService: Map<string, Part>;
  /** Its service that reads Docker's socket for a proxy. */
  reader: string | undefined;
  /** The other stacks whose proxies route to it. */
  proxyStacks: string[];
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
  if (proxyFor(state, service.spec) || isProxy(state, service.name)) return true;
  return service.replicas === 1 && isPlain(service);
}

function projectIn(state: State, stack: string, groups: Map<string, Group>): Project | undefined {
  const services = [...state.servicesByStack.of(stack).values()].filter((service) => belongs(state, service));
  const byService = new Map<string, Part>();
  for (const service of services.sort((a, b) => (a.name < b.name ? -1 : 1))) {
    const group = groups.get(service.name);
    const part = byService.get(service.name) ?? { members: group?.members ?? [service], group, proxy: undefined };
    const proxy = proxyFor(state, service.spec);
    if (proxy?.reader.stack !== stack) part.proxy ??= proxy;
    if (!byService.has(service.name)) for (const { name } of part.members) byService.set(name, part);
  }
  const parts = [...new Set(byService.values())];
  const reader = services.find(({ name }) => isProxy(state, name))?.name;
  const isTied = parts.length > 1 || parts[0]?.proxy || reader || services.some(({ replicas }) => replicas > 1);
  const proxyStacks = [...new Set(parts.flatMap(({ proxy }) => proxy?.reader.stack ?? []))];
  return isTied ? { stack, parts, byService, reader, proxyStacks } : undefined;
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
