import type { Node, Service, Spec, Task } from '../../state/records.ts';
import type { State } from '../../state/state.ts';
import { dataOf } from '../../storage/mounts.ts';
import { hadContainer } from '../../storage/pinning.ts';
import type { TaskAffinity } from '../filter.ts';
import { type Companion, servicesWith } from './companions.ts';
import { DataAffinityFinder } from './data-affinity.ts';
import { type Group, groupOf, unitNumberOf } from './groups.ts';
import { byParts, Layout, type Neighbours } from './layout.ts';
import { type Project, projectOf } from './projects.ts';
import { settledTask, Unit } from './unit.ts';

/** Whether anything but the nodes themselves can have a say in where a spec's tasks go. */
export function mayBeTied(state: State, spec: Spec): boolean {
  return (
    dataOf(state, spec).length > 0 || Boolean(spec.container.shares ?? groupOf(state, spec) ?? projectOf(state, spec))
  );
}

/** The nodes that a service's slots are on, or are going to. */
export function nodesOfService(state: State, service: string): Node[] {
  const slots = [...state.slotsByService.of(service).values()];
  return slots.flatMap((tasks) => state.nodes.get(settledTask(state, { tasks })?.nodeId) ?? []);
}

/** What tasks' data, groups and projects ask of their nodes, for one look at the state or one round of placements. */
export class Affinities implements Neighbours {
  private readonly state: State;
  private readonly finders = new Map<Spec, DataAffinityFinder>();
  private readonly units = new Map<Group, Map<string, Unit>>();
  private readonly layouts = new Map<Project, Layout>();
  private readonly underWay = new Set<Project>();
  /** The units that have added up the room on some node. */
  private readonly measured = new Set<Unit>();

  constructor(state: State) {
    this.state = state;
  }

  /** For a task that has no node, or for the one that would replace it. Nothing, if it may go anywhere. */
  of(task: Task): TaskAffinity | undefined {
    const { state } = this;
    const { spec } = task;
    const service = mayBeTied(state, spec) ? state.services.get(spec.service) : undefined;
    if (!service) return undefined;
    const finder = this.finders.get(spec) ?? new DataAffinityFinder(state, spec);
    this.finders.set(spec, finder);
    const [project, unit] = [projectOf(state, spec), this.unitOf(task)];
    const destination = project && this.layoutOf(project).destinationOf(service.name);
    if (unit) this.measured.add(unit);
    const ties = finder.of(task, service, unit, destination?.tie);
    // A task that is replaced before it has come up hands its project's move on.
    const before = destination && state.slotTasks(service.name, task.slot).findLast(({ nodeId }) => nodeId);
    const isUnfinished = before?.nodeId === destination?.nodeId && before?.upAtMs === undefined;
    const projectLeft = destination?.leaves ?? (isUnfinished ? before?.projectLeft?.nodeId : undefined);
    return ties && projectLeft ? { ...ties, projectLeft } : ties;
  }

  /** The task has been given a node. */
  placed(task: Task): void {
    const group = groupOf(this.state, task.spec);
    if (group) this.units.get(group)?.get(unitNumberOf(group, task))?.placed(task);
    for (const unit of this.measured) unit.forgetRoom();
    this.measured.clear();
  }

  unitOf(task: Task): Unit | undefined {
    const group = groupOf(this.state, task.spec);
    if (!group) return undefined;
    const [units, number] = [this.units.get(group) ?? new Map<string, Unit>(), unitNumberOf(group, task)];
    const unit = units.get(number) ?? new Unit(this.state, group, number);
    this.units.set(group, units.set(number, unit));
    return unit;
  }

  nodeOf({ service: { name, spec } }: Companion): string | undefined {
    const project = projectOf(this.state, spec);
    // Two stacks may each have a companion of the other's.
    const isPending = project && !this.underWay.has(project) && this.state.pendingByService.of(name).size > 0;
    const going = isPending ? this.layoutOf(project).destinationOf(name)?.nodeId : undefined;
    const [pin] = this.state.pins.byService.of(name).values();
    return nodesOfService(this.state, name)[0]?.id ?? going ?? pin?.nodeId;
  }

  nodesOfServicesWith(project: Project): Node[] {
    return byParts(this.othersWith(project).flatMap(({ name }) => nodesOfService(this.state, name)));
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

  layoutOf(project: Project): Layout {
    this.underWay.add(project);
    const layout = this.layouts.get(project) ?? new Layout(this.state, project, this);
    this.underWay.delete(project);
    this.layouts.set(project, layout);
    return layout;
  }

  private othersWith({ stack, companions }: Project): Service[] {
    const all = companions.flatMap((name) => servicesWith(this.state, name));
    return all.filter((service) => service.stack !== stack && service.replicas > 0);
  }
}
