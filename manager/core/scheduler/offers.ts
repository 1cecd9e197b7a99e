import { addClaims, type Claims, claimsOf } from '../state/claims.ts';
import { slotClaims } from '../state/ledger.ts';
import { holdsRoom } from '../state/queries.ts';
import type { Node, Task } from '../state/records.ts';
import type { State } from '../state/state.ts';
import type { Offer, TaskAffinity } from './filter.ts';

// The ways to offer a node to a task. They differ in which other tasks' claims count as taken.

function offerOf(node: Node, takenOn: (nodeId: string) => Claims, task?: Task): Offer {
  return { node, taken: takenOn(node.id), takenOn, held: task && (task.grants ?? {}) };
}

/** The offer for a task that has no node yet. */
export function offerTo(state: State, node: Node, task?: Task, affinity?: TaskAffinity): Offer {
  const offer = roomFor(state, node, task);
  return affinity ? { ...offer, affinity: affinity } : offer;
}

function roomFor(state: State, node: Node, task: Task | undefined): Offer {
  const { ledger } = state;
  if (task?.desired !== 'ready') return offerOf(node, ledger.on);
  // A successor starts only after its predecessors have stopped, so it may use their reservations.
  const slotTasks = state.slotTasks(task.spec.service, task.slot);
  // A paused node takes no new work, but a task that is there already may be updated in place.
  const inPlace =
    node.availability === 'pause' && slotTasks.some((other) => other.nodeId === node.id && holdsRoom(other));
  return offerOf(inPlace ? { ...node, availability: 'active' } : node, (nodeId) => ledger.without(nodeId, slotTasks));
}

/** The offer for a successor that would run at the same time as its predecessor, as under `start-first`. */
export function offerBeside(state: State, node: Node, successor: Task): Offer {
  const slotTasks = state.slotTasks(successor.spec.service, successor.slot);
  const predecessors = slotTasks.filter((other) => other.id !== successor.id && holdsRoom(other));
  const takenOn = (nodeId: string): Claims =>
    predecessors
      .filter((other) => other.nodeId === nodeId)
      .reduce(
        (taken: Claims, other) => addClaims(new Map(taken), claimsOf(other), 1),
        state.ledger.without(nodeId, slotTasks),
      );
  return offerOf(node, takenOn, successor);
}

/** The offer for a task that is on the node already. On that node, only the claims in `taken` count against it. */
export function offerToStay(state: State, node: Node, task: Task, taken: Claims): Offer {
  const slotTasks = state.slotTasks(task.spec.service, task.slot);
  return offerOf(node, (nodeId) => (nodeId === node.id ? taken : state.ledger.without(nodeId, slotTasks)), task);
}

/**
 * The offer for a running task that would adopt a new spec's placement rules without a restart. Replicas that still
 * have the old spec don't count against it.
 */
export function offerToAdopt(state: State, node: Node, task: Task): Offer {
  const takenOn = (nodeId: string): Claims => {
    const slots = new Set<string>();
    for (const other of state.tasksByNode.of(nodeId).values()) if (other.spec === task.spec) slots.add(other.slot);
    const siblings = [...slots].map((slot) => state.slotTasks(task.spec.service, slot));
    const taken = new Map(state.ledger.without(nodeId, ...siblings));
    // Those slots' tasks of other specs do count: a successor, or the replacement of a task that has ended.
    for (const slotTasks of siblings) {
      const others = slotTasks.filter(({ spec, slot }) => spec !== task.spec && slot !== task.slot);
      addClaims(taken, slotClaims(others, nodeId), 1);
    }
    return taken;
  };
  return offerOf(node, takenOn, task);
}
