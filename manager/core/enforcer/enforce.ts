import { reservationsOf } from '../scheduler/filters/resources.ts';
import { judgeOf } from '../scheduler/judge.ts';
import { offerToStay } from '../scheduler/offers.ts';
import { addClaims, type Claims, claimsOf } from '../state/claims.ts';
import { holdsRoom, isWanted, priorityOf } from '../state/queries.ts';
import type { Node, Task } from '../state/records.ts';
import { retire } from '../state/tasks.ts';
import type { Transaction } from '../state/transaction.ts';
import type { Work } from '../state/work.ts';

/** How much of what the node is short of a task takes. */
function burdenOf(task: Task, node: Node, taken: Claims): number {
  return reservationsOf(task.spec)
    .filter(({ claim, capacity }) => (taken.get(claim) ?? 0) > capacity(node.fingerprint))
    .reduce((sum, { claim, amount }) => sum + amount / (taken.get(claim) ?? 1), 0);
}

/**
 * Admits a node's tasks again, one by one, and evicts those that no longer get in. The highest priority goes first and,
 * within one, the smallest, so as few as possible are left over. Each is judged by the spec that it runs, so a typo in
 * a new release evicts nothing.
 */
function enforceOn(tx: Transaction, node: Node): void {
  const { state } = tx;
  const queue = [...state.tasksByNode.of(node.id).values()]
    .filter((task) => isWanted(task) && holdsRoom(task))
    .map((task) => ({
      task,
      waits: Number(task.desired === 'ready'),
      burden: burdenOf(task, node, state.ledger.on(node.id)),
    }))
    .sort(
      (a, b) =>
        a.waits - b.waits ||
        priorityOf(b.task.spec) - priorityOf(a.task.spec) ||
        a.burden - b.burden ||
        a.task.serial - b.task.serial,
    );
  const admitted = new Map<string, number>();
  const staying = new Set<Task>();
  for (const { task, waits } of queue) {
    const before = waits ? state.slotTasks(task.spec.service, task.slot).filter((mate) => staying.has(mate)) : [];
    for (const mate of before) addClaims(admitted, claimsOf(mate), -1);
    const judge = judgeOf(state, task.spec);
    const offer = offerToStay(state, node, task, admitted);
    const complaint = judge.complaint(offer, ['eligibility']) ?? judge.complaint(offer, ['capacity']);
    if (complaint === undefined) staying.add(task);
    else retire(tx, task, `it no longer fits ${node.name}: ${complaint}`);
    // A successor that stays takes over from its slot's task. One that doesn't gives that room back.
    for (const holder of complaint === undefined ? [task] : before) addClaims(admitted, claimsOf(holder), 1);
  }
}

/** Stops the tasks that no longer fit a node whose labels, fingerprint or capacity changed. Their slots are then refilled. */
export function enforce(tx: Transaction, work: Work): void {
  for (const nodeId of work.altered) {
    const node = tx.state.nodes.get(nodeId);
    if (node) enforceOn(tx, node);
  }
}
