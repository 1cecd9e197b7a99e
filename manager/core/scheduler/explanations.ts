import { claimsOf } from '../state/claims.ts';
import { holdsRoom } from '../state/queries.ts';
import type { State } from '../state/state.ts';

// Helpers for the words of filters' objections.

const MAX_NAMED = 3;

/**
 * The services that hold the most of these claims on a node, with their amounts. It scans the node's tasks, so use it
 * only for explanations.
 */
export function holdersOf(state: State, nodeId: string, keys: string[]): [service: string, amount: number][] {
  const amounts = new Map<string, number>();
  for (const task of state.tasksByNode.of(nodeId).values()) {
    if (!holdsRoom(task)) continue;
    const claims = claimsOf(task);
    const amount = keys.reduce((sum, key) => sum + (claims.get(key) ?? 0), 0);
    if (amount > 0) amounts.set(task.spec.service, amount + (amounts.get(task.spec.service) ?? 0));
  }
  return [...amounts].sort(([a, x], [b, y]) => y - x || (a < b ? -1 : 1)).slice(0, MAX_NAMED);
}

export function holderNames(state: State, nodeId: string, keys: string[]): string {
  return (
    holdersOf(state, nodeId, keys)
      .map(([service]) => service)
      .join(', ') || 'another task'
  );
}

export function listed(names: Iterable<string> | undefined): string {
  return [...(names ?? [])].join(', ') || 'none';
}
