import { Affinities } from '../scheduler/affinity/affinities.ts';
import { objectionTo } from '../scheduler/affinity/components.ts';
import { type Group, groupOf, instanceNumberOf, memberSlotsOf } from '../scheduler/affinity/groups.ts';
import { projectOf } from '../scheduler/affinity/projects.ts';
import { TrialPlacement } from '../scheduler/affinity/trial-placement.ts';
import type { TaskAffinity } from '../scheduler/filter.ts';
import { judgeOf } from '../scheduler/judge.ts';
import { offerTo } from '../scheduler/offers.ts';
import { assign } from '../scheduler/schedule.ts';
import { baseOf, holdsRoom, isAnswering, occupantsOf } from '../state/queries.ts';
import type { Node, Task } from '../state/records.ts';
import { relocationKey, type State } from '../state/state.ts';
import { createTask } from '../state/tasks.ts';
import type { Transaction } from '../state/transaction.ts';
import { hadContainer, pinsHolding } from '../storage/pinning.ts';

interface Move {
  node: Node;
  affinity: TaskAffinity;
}

/**
 * Whether a task that was placed to move its project has taken over on the new node, and is not leaving that again.
 * Until then the rest stays.
 */
export function hasArrived(state: State, task: Task): boolean {
  const { current, successor } = occupantsOf(state.slotTasks(task.spec.service, task.slot));
  const isStaying = current?.id === task.id && (successor?.nodeId ?? task.nodeId) === task.nodeId;
  return task.projectLeft !== undefined && isStaying && (task.status.up === true || task.status.state === 'complete');
}

/**
 * The serial of the task with which a slot came to its present node. An update in place leaves that as it is, and so
 * does a successor elsewhere that never ran.
 */
function firstSerialOnNode(state: State, task: Task): number {
  const placed = state
    .slotTasks(task.spec.service, task.slot)
    .filter((each) => each.serial <= task.serial && (each.nodeId === task.nodeId || hadContainer(each)));
  return placed[placed.findLastIndex(({ nodeId }) => nodeId !== task.nodeId) + 1]?.serial ?? task.serial;
}

/**
 * Moves tasks to the node that their group or project has gone to. It caches, so each round of decisions makes a new
 * one.
 */
export class Relocator {
  private readonly tx: Transaction;
  private readonly affinities: Affinities;
  /** For each instance of each group, the highest `unitOrder` on each node. */
  private readonly orders = new Map<Group, Map<string, Map<string, number>>>();

  constructor(tx: Transaction) {
    this.tx = tx;
    this.affinities = new Affinities(tx.state);
  }

  /**
   * Gives a task a successor on that node, if its group or project has moved and there is room. Returns whether it did.
   */
  relocate(task: Task): boolean {
    const { tx, affinities } = this;
    const { state } = tx;
    if (!holdsRoom(task) || task.run !== undefined || !isAnswering(state, task.nodeId)) return false;
    const asSuccessor: Task = { ...task, desired: 'ready' };
    const move = this.toGroup(asSuccessor) ?? this.toProject(asSuccessor);
    if (!move || judgeOf(state, task.spec).firstFailingFilter(offerTo(state, move.node, asSuccessor, move.affinity)))
      return false;
    // A drain lets a task run on while its data is copied. A successor away from that data would be stopped at once.
    if (pinsHolding(state, task.spec, baseOf(task)).some(({ nodeId }) => nodeId !== move.node.id)) return false;
    const fields = { desired: 'ready', replaces: task.id, followsGroup: true } as const;
    affinities.placed(assign(state, createTask(tx, task.spec, task.slot, fields), move.node, move.affinity));
    return true;
  }

  /** The move to the node of a task that was placed later in the same instance of the group. */
  private toGroup(task: Task): Move | undefined {
    const group = groupOf(this.tx.state, task.spec);
    const laterNodeIds = [...(group ? this.ordersOf(group, task) : [])].flatMap(([nodeId, order]) =>
      nodeId !== task.nodeId && order > (task.unitOrder ?? 0) ? nodeId : [],
    );
    const affinity = laterNodeIds.length > 0 ? this.affinities.of(task) : undefined;
    return affinity?.anchor && laterNodeIds.includes(affinity.anchor.id)
      ? { node: affinity.anchor, affinity }
      : undefined;
  }

  private ordersOf(group: Group, task: Task): Map<string, number> {
    const instances = this.orders.get(group) ?? new Map<string, Map<string, number>>();
    const number = instanceNumberOf(group, task);
    let orders = instances.get(number);
    if (!orders) {
      orders = new Map();
      for (const { tasks } of memberSlotsOf(this.tx.state, group, number)) {
        const { current } = occupantsOf(tasks);
        if (current?.nodeId && holdsRoom(current))
          orders.set(current.nodeId, Math.max(current.unitOrder ?? 0, orders.get(current.nodeId) ?? 0));
      }
      this.orders.set(group, instances.set(number, orders));
    }
    return orders;
  }

  /** The move to the node where another task of the project has arrived, if all that stayed behind would fit there. */
  private toProject(task: Task): Move | undefined {
    const { state } = this.tx;
    const project = projectOf(state, task.spec);
    const definition = project?.byService.get(task.spec.service);
    if (!project || !definition) return undefined;
    const serial = firstSerialOnNode(state, task);
    const arrived = [project.stack, ...project.colocatedStacks]
      .flatMap((stack) => [...state.relocatedTasks.of(relocationKey(stack, task.nodeId)).values()])
      .findLast((other) => (other.projectLeft?.lastSerial ?? 0) >= serial && hasArrived(state, other));
    const node = state.nodes.get(arrived?.nodeId);
    if (!node) return undefined;
    const placement = this.affinities.placementOf(project);
    const component = placement.byDefinition.get(definition);
    const staying = placement.components.filter((each) => each.node?.id === task.nodeId);
    if (
      !component ||
      objectionTo(node, staying) ||
      !new TrialPlacement(state, component.memberSlots).fits(node, [component])
    )
      return undefined;
    const unitOrder = this.affinities.instanceOf(task)?.nextOrder;
    const affinity = {
      rules: [],
      nodeIds: undefined,
      scores: new Map(),
      placedWith: definition.group?.names,
      unitOrder,
    };
    return { node, affinity };
  }
}
