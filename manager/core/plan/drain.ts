// The part of a drain's plan that a worker does in a real drain: services with a standby switch to it.

import { Refusal } from '../../../shared/util/errors.ts';
import { beginMove, finishMove, type Move } from '../commands/volumes/moves.ts';
import { isAnswering } from '../state/queries.ts';
import type { State } from '../state/state.ts';
import type { Transaction } from '../state/transaction.ts';
import { standbyToPromote } from './failover.ts';
import { simulateUntilSettled } from './simulate.ts';
import { unmeasuredSources } from './volume-move.ts';

export interface Switches {
  moves: Move[];
  /** Why each of the other standbys can't be switched to. */
  warnings: string[];
}

/** The failovers that a drain of the node would begin. Call it before the plan's dry run, since it makes its own. */
export function switchesOff(state: State, nowMs: number, nodeId: string): Switches {
  const found: Switches = { moves: [], warnings: [] };
  const { standby: standbys, volumeMove } = state.volumes.tables;
  for (const { service, services, stagingId, liveNodeId } of [...standbys.values()]) {
    if (liveNodeId !== nodeId || !state.services.get(service) || !isAnswering(state, nodeId)) continue;
    try {
      const { to, set } = standbyToPromote(state, nowMs, service);
      if (set.names.some((name) => volumeMove.get(name))) continue;
      const sources = unmeasuredSources(state, set);
      const staged = { kind: 'failover', stagingId, step: 'placing', sources } as const;
      const route = { fromNodeId: nodeId, toNodeId: to.id };
      found.moves.push({ id: stagingId, actor: 'plan', volumes: set.names, services, ...route, staged });
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      found.warnings.push(`${service} can't switch to its standby: ${error.message}`);
    }
  }
  return found;
}

/** Takes the failovers to their end, as part of a dry run. */
export function simulateSwitches(tx: Transaction, moves: Move[]): void {
  if (moves.length === 0) return;
  for (const move of moves) beginMove(tx, move);
  simulateUntilSettled(tx);
  for (const { id } of moves) finishMove(tx, id, { copiedBytes: 0, warnings: [] });
}
