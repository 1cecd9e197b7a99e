import { baseOf, holdsRoom, isAnswering, isJob, isWanted } from '../../state/queries.ts';
import type { Node, Task } from '../../state/records.ts';
import type { State } from '../../state/state.ts';
import { judgeOf } from '../judge.ts';
import { offerTo } from '../offers.ts';
import { type Group, type MemberSlot, memberSlotsOf } from './groups.ts';
import { type MountAffinity, MountAffinityFinder } from './mount-affinity.ts';
import { TrialPlacement } from './trial-placement.ts';

/** The task that shows where a slot is, or is going. Undefined if that task is leaving a drained or lost node. */
export function locatingTask(state: State, { tasks }: Pick<MemberSlot, 'tasks'>): Task | undefined {
  const wanted = tasks.filter(isWanted);
  const task = wanted.findLast(holdsRoom);
  const node = state.nodes.get(task?.nodeId);
  if (!node || node.availability === 'drain') return undefined;
  const isAway = node.status === 'down' || node.engineLostAtMs !== undefined;
  return isAway && task !== wanted.at(-1) ? undefined : task;
}

/** Sorts the most recently placed task first. Its node is where the rest of its group must go. */
export const newestFirst = (a: Task, b: Task): number => (b.unitOrder ?? 0) - (a.unitOrder ?? 0) || a.serial - b.serial;

/** Adds one to a node's score for each mount that prefers the node. */
export function scoreNodes(mountAffinities: MountAffinity[], scores = new Map<string, number>()): Map<string, number> {
  for (const { strength, nodes } of mountAffinities)
    for (const id of strength === 'preferred' ? nodes.keys() : []) scores.set(id, (scores.get(id) ?? 0) + 1);
  return scores;
}

/**
 * The mount affinities of many slots, without duplicates. It keeps each affinity for two slots, so that `except` still
 * finds it when one of them is excluded.
 */
class DistinctAffinities {
  private readonly byKey = new Map<string, Map<string, MountAffinity>>();

  add(slot: string, mountAffinity: MountAffinity): void {
    const key = `${mountAffinity.strength} ${mountAffinity.isChoice} ${[...mountAffinity.nodes.keys()]} ${mountAffinity.strength === 'exists' ? mountAffinity.mounted.name : ''}`;
    const mountAffinities = this.byKey.get(key) ?? new Map<string, MountAffinity>();
    if (mountAffinities.size < 2 && !mountAffinities.has(slot))
      this.byKey.set(key, mountAffinities.set(slot, mountAffinity));
  }

  except(slot: string): MountAffinity[] {
    return [...this.byKey.values()].flatMap(
      (mountAffinities) => [...mountAffinities].find(([other]) => other !== slot)?.[1] ?? [],
    );
  }
}

const slotKey = (service: string, base: string): string => `${service}.${base}`;

/**
 * The slots of a group that go on one node, such as `app.2` and `vpn.2`. All their tasks share one instance, so that
 * the cost of placing a group is linear in its size.
 */
export class GroupInstance {
  /** The `unitOrder` to store on the next task that is placed. It rises with each placement, which shows the newest. */
  nextOrder = 1;
  private readonly state: State;
  private readonly group: Group;
  private readonly number: string;
  private readonly pins = new DistinctAffinities();
  /** The two most recently placed tasks on each node, by node id. */
  private readonly settled = new Map<string, Task[]>();
  private data: { required: DistinctAffinities; scores: Map<string, number> } | undefined;
  private roomCheck:
    | { memberSlots: MemberSlot[]; trial: TrialPlacement; obstacles: Map<string, string | undefined> }
    | undefined;

  constructor(state: State, group: Group, number: string) {
    this.state = state;
    this.group = group;
    this.number = number;
    for (const memberSlot of this.memberSlots()) this.add(memberSlot);
  }

  /** Call after one of the instance's tasks has been assigned to a node. */
  placed(task: Task): void {
    const service = this.state.services.get(task.spec.service);
    const tasks = this.state.slotTasks(task.spec.service, task.slot);
    if (service) this.add({ service, base: baseOf(task), slot: task.slot, tasks });
    this.data = undefined;
  }

  /** Call after any task has been assigned to a node, since the cached trial no longer shows the free room. */
  forgetRoom(): void {
    this.roomCheck = undefined;
  }

  /** The pins of the instance's other slots. */
  pinsOfOthers(task: Task): MountAffinity[] {
    return this.pins.except(slotKey(task.spec.service, baseOf(task)));
  }

  /** What the other slots' mounts require, apart from their pins, and the nodes that any slot prefers. */
  dataOfOthers(task: Task): { required: MountAffinity[]; scores: Map<string, number> } {
    if (!this.data) {
      this.data = { required: new DistinctAffinities(), scores: new Map() };
      for (const memberSlot of this.memberSlots()) {
        const mountAffinities = new MountAffinityFinder(this.state, memberSlot.service.spec, this.group).of(memberSlot);
        scoreNodes(mountAffinities, this.data.scores);
        for (const mountAffinity of mountAffinities.filter(
          ({ strength }) => strength === 'required' || strength === 'exists',
        ))
          this.data.required.add(slotKey(memberSlot.service.name, memberSlot.base), mountAffinity);
      }
    }
    return { required: this.data.required.except(slotKey(task.spec.service, baseOf(task))), scores: this.data.scores };
  }

  /** The node that the rest of the instance is on, if the task can join it there. A silent node is waited for. */
  anchorFor(task: Task, isAllowed: (node: Node) => boolean): Node | undefined {
    const { state, group } = this;
    const isOwn = (other: Task): number => Number(other.spec.service === task.spec.service && other.slot === task.slot);
    const settled = [...this.settled.values()]
      .flat()
      .sort((a, b) => (b.unitOrder ?? 0) - (a.unitOrder ?? 0) || isOwn(a) - isOwn(b) || a.serial - b.serial);
    const service = state.services.get(task.spec.service);
    // A job's run waits for room, rather than making the services that it works on move.
    const isTooSmall = (node: Node): boolean =>
      service !== undefined &&
      !isJob(service) &&
      judgeOf(state, task.spec).verdictOfKinds(offerTo(state, node, task), ['capacity']) === false;
    return [...new Set(settled.flatMap(({ nodeId }) => state.nodes.get(nodeId) ?? []))].find(
      (node) => isAllowed(node) && (!isAnswering(state, node.id) || (group.eligible.has(node) && !isTooSmall(node))),
    );
  }

  /** Why a node can't take all of the instance's slots, if it can't. */
  obstacleOn(node: Node): string | undefined {
    const { state, group } = this;
    if (!this.roomCheck) {
      const memberSlots = this.memberSlots();
      this.roomCheck = { memberSlots, trial: new TrialPlacement(state, memberSlots, ['near']), obstacles: new Map() };
    }
    const { memberSlots, trial, obstacles } = this.roomCheck;
    if (!obstacles.has(node.id)) obstacles.set(node.id, trial.obstacle(node, [{ memberSlots, group }]));
    return obstacles.get(node.id);
  }

  private memberSlots(): MemberSlot[] {
    return memberSlotsOf(this.state, this.group, this.number);
  }

  private add(memberSlot: MemberSlot): void {
    const { service, base, tasks } = memberSlot;
    for (const mountAffinity of new MountAffinityFinder(this.state, service.spec, this.group).pinsOf(base))
      this.pins.add(slotKey(service.name, base), mountAffinity);
    for (const { unitOrder = 0 } of tasks) this.nextOrder = Math.max(this.nextOrder, unitOrder + 1);
    const task = locatingTask(this.state, memberSlot);
    if (task?.nodeId)
      this.settled.set(task.nodeId, [task, ...(this.settled.get(task.nodeId) ?? [])].sort(newestFirst).slice(0, 2));
  }
}
