// Affinity is what a task's data and related services say about its node, as opposed to what the filters say about the
// nodes themselves. `Affinities.of(task)` computes it, and the `data` and `together` filters enforce it. It has three
// sources, from the strongest to the weakest:
//
// 1. Data. A slot goes where its volumes and folders are. mount-affinity.ts finds the nodes for each mount, and
//    data-affinity.ts turns them into rules.
// 2. Groups. Services that share a container, a volume or a fixed address must be on one node (groups.ts). A group
//    instance is the set of slots that go together, such as `app.2` with `vpn.2` (group-instance.ts).
// 3. Projects. A stack's plain services stay on one node, as under Compose, but are split if no node suits them all
//    (projects.ts). components.ts reads where each component is now, and project-placement.ts chooses the
//    nodes. colocation.ts links projects across stacks.
//
// Groups and projects both use trial-placement.ts to see whether several slots fit a node at once.

import type { Node, Service, Spec, Task } from '../../state/records.ts';
import type { State } from '../../state/state.ts';
import { dataOf } from '../../storage/mounts.ts';
import { hadContainer } from '../../storage/pinning.ts';
import type { TaskAffinity } from '../filter.ts';
import { type ColocationTarget, colocatedWith } from './colocation.ts';
import { DataAffinityFinder } from './data-affinity.ts';
import { GroupInstance, locatingTask } from './group-instance.ts';
import { type Group, groupOf, instanceNumberOf } from './groups.ts';
import { mostFrequentFirst, type OtherStacks, ProjectPlacement } from './project-placement.ts';
import { type Project, projectOf } from './projects.ts';

/** Whether a spec's tasks can have an affinity at all. It is a cheap test, which lets most tasks skip this folder. */
export function mayHaveAffinity(state: State, spec: Spec): boolean {
  return (
    dataOf(state, spec).length > 0 || Boolean(spec.container.shares ?? groupOf(state, spec) ?? projectOf(state, spec))
  );
}

/** The nodes that a service's slots are on, or are going to. */
export function nodesOfService(state: State, service: string): Node[] {
  const slots = [...state.slotsByService.of(service).values()];
  return slots.flatMap((tasks) => state.nodes.get(locatingTask(state, { tasks })?.nodeId) ?? []);
}

/**
 * Computes tasks' affinities. It caches its work, so make a new one for each view or round of scheduling, and call
 * `placed` for every task that is assigned meanwhile.
 */
export class Affinities implements OtherStacks {
  private readonly state: State;
  private readonly finders = new Map<Spec, DataAffinityFinder>();
  private readonly instances = new Map<Group, Map<string, GroupInstance>>();
  private readonly placements = new Map<Project, ProjectPlacement>();
  /** The projects whose placement is being computed. It stops the recursion when two projects depend on each other. */
  private readonly inProgress = new Set<Project>();
  /** The group instances that may have cached which nodes have room for them. */
  private readonly measured = new Set<GroupInstance>();

  constructor(state: State) {
    this.state = state;
  }

  /** The affinity of a pending task, or of the task that would replace a placed one. Undefined if any node will do. */
  of(task: Task): TaskAffinity | undefined {
    const { state } = this;
    const { spec } = task;
    const service = mayHaveAffinity(state, spec) ? state.services.get(spec.service) : undefined;
    if (!service) return undefined;
    const finder = this.finders.get(spec) ?? new DataAffinityFinder(state, spec);
    this.finders.set(spec, finder);
    const [project, instance] = [projectOf(state, spec), this.instanceOf(task)];
    const destination = project && this.placementOf(project).destinationOf(service.name);
    if (instance) this.measured.add(instance);
    const affinity = finder.of(task, service, instance, destination?.rule);
    // If the predecessor was moving the project and never came up, this task carries that move on.
    const before = destination && state.slotTasks(service.name, task.slot).findLast(({ nodeId }) => nodeId);
    const isUnfinished = before?.nodeId === destination?.nodeId && before?.upAtMs === undefined;
    const projectLeft = destination?.leaves ?? (isUnfinished ? before?.projectLeft?.nodeId : undefined);
    return affinity && projectLeft ? { ...affinity, projectLeft } : affinity;
  }

  /** Call after a task has been assigned to a node, to bring the caches up to date. */
  placed(task: Task): void {
    const group = groupOf(this.state, task.spec);
    if (group) this.instances.get(group)?.get(instanceNumberOf(group, task))?.placed(task);
    for (const instance of this.measured) instance.forgetRoom();
    this.measured.clear();
  }

  instanceOf(task: Task): GroupInstance | undefined {
    const group = groupOf(this.state, task.spec);
    if (!group) return undefined;
    const [instances, number] = [
      this.instances.get(group) ?? new Map<string, GroupInstance>(),
      instanceNumberOf(group, task),
    ];
    const instance = instances.get(number) ?? new GroupInstance(this.state, group, number);
    this.instances.set(group, instances.set(number, instance));
    return instance;
  }

  nodeOf({ service: { name, spec } }: ColocationTarget): string | undefined {
    const project = projectOf(this.state, spec);
    // Two stacks may each have a colocation target in the other.
    const isPending = project && !this.inProgress.has(project) && this.state.pendingByService.of(name).size > 0;
    const going = isPending ? this.placementOf(project).destinationOf(name)?.nodeId : undefined;
    const [pin] = this.state.pins.byService.of(name).values();
    return nodesOfService(this.state, name)[0]?.id ?? going ?? pin?.nodeId;
  }

  nodesOfServicesWith(project: Project): Node[] {
    return mostFrequentFirst(this.othersWith(project).flatMap(({ name }) => nodesOfService(this.state, name)));
  }

  servicesHeldWith(project: Project): { service: string; nodeId: string }[] {
    const { state } = this;
    return this.othersWith(project).flatMap(({ name: service, spec }) => {
      const lastNodeId = state.tasksOf(service).findLast(hadContainer)?.nodeId;
      const names = [service, ...(projectOf(state, spec)?.byService.keys() ?? [])];
      const pins = names.flatMap((name) => [...state.pins.byService.of(name).values()]);
      const pin = pins.find(({ nodeId, isLeft }) => nodeId === lastNodeId && !isLeft);
      return pin ? { service, nodeId: pin.nodeId } : [];
    });
  }

  placementOf(project: Project): ProjectPlacement {
    this.inProgress.add(project);
    const placement = this.placements.get(project) ?? new ProjectPlacement(this.state, project, this);
    this.inProgress.delete(project);
    this.placements.set(project, placement);
    return placement;
  }

  /** The services of other stacks that must be on one node with a service of this project. */
  private othersWith({ stack, colocationTargets }: Project): Service[] {
    const all = colocationTargets.flatMap((name) => colocatedWith(this.state, name));
    return all.filter((service) => service.stack !== stack && service.replicas > 0);
  }
}
