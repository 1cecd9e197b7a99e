import { addClaim, addClaims, type Claims, CSI_PREFIX, claimsOf, TASKS } from './claims.ts';
import type { NodeIndex } from './node-index.ts';
import { holdsRoom } from './queries.ts';
import type { Task } from './records.ts';
import { MultiMap } from './table.ts';

const NOTHING: Claims = new Map();

/**
 * What one slot's tasks take up on a node. A successor that hasn't started yet shares its predecessor's reservations,
 * so a full node can be updated in place.
 */
export function slotClaims(slotTasks: readonly Task[], nodeId: string): Claims {
  const isHolder = (task: Task): boolean => task.nodeId === nodeId && holdsRoom(task);
  const first = slotTasks.find(isHolder);
  if (first === slotTasks.findLast(isHolder)) return first ? claimsOf(first) : NOTHING;
  const holders = slotTasks.filter(isHolder);
  const total = new Map<string, number>();
  for (const task of holders) if (task.desired !== 'ready') addClaims(total, claimsOf(task), 1);
  for (const task of holders) {
    if (task.desired !== 'ready') continue;
    for (const [key, amount] of claimsOf(task)) total.set(key, Math.max(amount, total.get(key) ?? 0));
  }
  return total;
}

/** Keeps the sum of the claims on each node, up to date with every write to a task. */
export class Ledger {
  private readonly byNode = new Map<string, Map<string, number>>();
  private readonly csiUsers = new MultiMap<true>();
  private readonly nodeIndex: NodeIndex;

  constructor(nodeIndex: NodeIndex) {
    this.nodeIndex = nodeIndex;
  }

  readonly on = (nodeId: string): Claims => this.byNode.get(nodeId) ?? NOTHING;

  /** What would be taken on a node if these slots' tasks were gone. */
  without(nodeId: string, ...slots: (readonly Task[])[]): Claims {
    const theirs = slots.map((slotTasks) => slotClaims(slotTasks, nodeId)).filter((claims) => claims.size > 0);
    if (theirs.length === 0) return this.on(nodeId);
    return theirs.reduce((rest: Map<string, number>, claims) => addClaims(rest, claims, -1), new Map(this.on(nodeId)));
  }

  /** The nodes where a CSI volume is in use. */
  nodesHolding(csiClaim: string): Iterable<string> {
    return this.csiUsers.of(csiClaim).keys();
  }

  /** Replaces the claims that a slot had on a node with those that it has now. */
  update(nodeId: string, service: string, slotBefore: readonly Task[], slotAfter: readonly Task[]): void {
    const before = slotClaims(slotBefore, nodeId);
    const after = slotClaims(slotAfter, nodeId);
    if (before === after) return;
    const taken = this.byNode.get(nodeId) ?? new Map<string, number>();
    if (taken.size === 0) this.byNode.set(nodeId, taken);
    this.book(nodeId, taken, after, 1);
    this.book(nodeId, taken, before, -1);
    if (taken.size === 0) this.byNode.delete(nodeId);
    this.nodeIndex.addTasks(nodeId, service, (after.get(TASKS) ?? 0) - (before.get(TASKS) ?? 0));
  }

  private book(nodeId: string, taken: Map<string, number>, claims: Claims, sign: 1 | -1): void {
    for (const [key, amount] of claims) {
      addClaim(taken, key, sign * amount);
      if (key.startsWith(CSI_PREFIX)) this.csiUsers.move(nodeId, true, key, taken.has(key) ? key : undefined);
    }
  }
}
