import { reservationsOf } from '../scheduler/filters/resources.ts';
import { judgeOf } from '../scheduler/judge.ts';
import { offerToStay } from '../scheduler/offers.ts';
import { addClaims, type Claims, claimsOf } from '../state/claims.ts';
import { holdsRoom, isWanted, priorityOf } from '../state/queries.ts';
import type { Node, Task } from '../state/records.ts';
import { retire } from '../state/tasks.ts';
import type { Transaction } from '../state/transaction.ts';
import type { Work } from '../state/work.ts';

/** A task's share of the resources that its node is short of. */
function shareOfShortage(task: Task, node: Node, taken: Claims): number {
  return reservationsOf(task.spec)
    .filter(({ claim, capacity }) => (taken.get(claim) ?? 0) > capacity(node.fingerprint))
    .reduce((sum, { claim, amount }) => sum + amount / (taken.get(claim) ?? 1), 0);
}

/**
 * Admits a node's tasks again, one by one, and evicts those that no longer get in. Higher priorities go first, and
 * within a priority smaller tasks, so that as few as possible are evicted. Each task is judged by the spec that it
 * runs, so a typo in a new release evicts nothing.
 */
function enforceOn(tx: Transaction, node: Node): void {
  const { state } = tx;
  const queue = [...state.tasksByNode.of(node.id).values()]
    .filter((task) => isWanted(task) && holdsRoom(task))
    .map((task) => ({
      task,
      waits: Number(task.desired === 'ready'),
      share: shareOfShortage(task, node, state.ledger.on(node.id)),
    }))
    .sort(
      (a, b) =>
        a.waits - b.waits ||
        priorityOf(b.task.spec) - priorityOf(a.task.spec) ||
        a.share - b.share ||
        a.task.serial - b.task.serial,
    );
  const admitted = new Map<string, number>();
  const staying = new Set<Task>();
  for (const { task, waits } of queue) {
    // A successor that hasn't started shares the room of the task that it replaces.
    const before = waits ? state.slotTasks(task.spec.service, task.slot).filter((other) => staying.has(other)) : [];
    for (const other of before) addClaims(admitted, claimsOf(other), -1);
    const judge = judgeOf(state, task.spec);
    const offer = offerToStay(state, node, task, admitted);
    const complaint =
      judge.firstObjectionMessage(offer, ['eligibility']) ?? judge.firstObjectionMessage(offer, ['capacity']);
    if (complaint === undefined) staying.add(task);
    else retire(tx, task, `it no longer fits ${node.name}: ${complaint}`);
    // An admitted successor keeps the room that it shares. An evicted one gives it back to the task that it was to
    // replace.
    for (const holder of complaint === undefined ? [task] : before) addClaims(admitted, claimsOf(holder), 1);
  }
}

/**
 * Stops the tasks that no longer fit a node whose labels or fingerprint changed. The orchestrator refills their slots.
 */
export function enforce(tx: Transaction, work: Work): void {
  for (const nodeId of work.alteredNodes) {
    const node = tx.state.nodes.get(nodeId);
    if (node) enforceOn(tx, node);
  }
}
