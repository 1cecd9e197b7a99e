import { addClaims, type Claims, claimsOf } from '../state/claims.ts';
import { slotClaims } from '../state/ledger.ts';
import { holdsRoom } from '../state/queries.ts';
import type { Node, Task } from '../state/records.ts';
import type { State } from '../state/state.ts';
import type { Offer, TaskAffinity } from './filter.ts';

// The ways in which a task can find a node. They differ in whose claims count.

function offerOf(node: Node, takenOn: (nodeId: string) => Claims, task?: Task): Offer {
  return { node, taken: takenOn(node.id), takenOn, held: task && (task.grants ?? {}) };
}

/** For a task that has no node yet. */
export function offerTo(state: State, node: Node, task?: Task, ties?: TaskAffinity): Offer {
  const offer = roomFor(state, node, task);
  return ties ? { ...offer, ties } : offer;
}

function roomFor(state: State, node: Node, task: Task | undefined): Offer {
  const { ledger } = state;
  if (task?.desired !== 'ready') return offerOf(node, ledger.on);
  // The task starts only after the rest of its slot has stopped, so their room is its own.
  const slotTasks = state.slotTasks(task.spec.service, task.slot);
  // A pause refuses more work, not a new release of what is there.
  const inPlace = node.availability === 'pause' && slotTasks.some((mate) => mate.nodeId === node.id && holdsRoom(mate));
  return offerOf(inPlace ? { ...node, availability: 'active' } : node, (nodeId) => ledger.without(nodeId, slotTasks));
}

/** For a successor that would run beside the task that it replaces. */
export function offerBeside(state: State, node: Node, successor: Task): Offer {
  const slotTasks = state.slotTasks(successor.spec.service, successor.slot);
  const mates = slotTasks.filter((mate) => mate.id !== successor.id && holdsRoom(mate));
  const takenOn = (nodeId: string): Claims =>
    mates
      .filter((mate) => mate.nodeId === nodeId)
      .reduce(
        (taken: Claims, mate) => addClaims(new Map(taken), claimsOf(mate), 1),
        state.ledger.without(nodeId, slotTasks),
      );
  return offerOf(node, takenOn, successor);
}

/** For a task that is on the node, counting there only what `taken` has. */
export function offerToStay(state: State, node: Node, task: Task, taken: Claims): Offer {
  const slotTasks = state.slotTasks(task.spec.service, task.slot);
  return offerOf(node, (nodeId) => (nodeId === node.id ? taken : state.ledger.without(nodeId, slotTasks)), task);
}

/** For a task that would take on new placement rules. Its siblings that have yet to do so don't count against it. */
export function offerToAdopt(state: State, node: Node, task: Task): Offer {
  const takenOn = (nodeId: string): Claims => {
    const slots = new Set<string>();
    for (const other of state.tasksByNode.of(nodeId).values()) if (other.spec === task.spec) slots.add(other.slot);
    const siblings = [...slots].map((slot) => state.slotTasks(task.spec.service, slot));
    const taken = new Map(state.ledger.without(nodeId, ...siblings));
    // What those slots have of other specs does count: a successor, or the task that followed one that has ended.
    for (const slotTasks of siblings) {
      const others = slotTasks.filter(({ spec, slot }) => spec !== task.spec && slot !== task.slot);
      addClaims(taken, slotClaims(others, nodeId), 1);
    }
    return taken;
  };
  return offerOf(node, takenOn, task);
}
