import { hasEnded, isAnswering, isStuck, occupantsOf } from '../state/queries.ts';
import type { Service } from '../state/records.ts';
import type { SlotIndex, SlotTasks } from '../state/slot-index.ts';
import type { Transaction } from '../state/transaction.ts';
import { serviceAndSlots } from '../state/work.ts';
import { displacementOf } from './displacement.ts';

/** The limit for a pull that keeps making progress. The agent itself ends a pull that stalls. */
export const PULL_DEADLINE_MS = 3_600_000;

/**
 * How far a slot has come that has yet to switch to the new spec.
 * - `deferred`: its node is lost, or its failure was tolerated.
 * - `unplaced`: it has no successor with a node.
 * - `stuck`: its successor keeps being rejected.
 * - `overdue`: its successor's image was not pulled in time.
 * - `waiting`: it waits for a pull, or for a silent node.
 * - `started`: its successor has been told to start.
 * - `ready`: it could switch now.
 * - `idle`: it could switch now, and its old task isn't serving.
 */
export type Stage = 'deferred' | 'unplaced' | 'stuck' | 'overdue' | 'waiting' | 'started' | 'ready' | 'idle';

function stageOf(tx: Transaction, service: Service, failedSlots: string[], tasks: SlotTasks): Stage | undefined {
  const { state } = tx;
  const { current, successor } = occupantsOf(tasks);
  if (!current || (current.spec === service.spec && !successor?.isMove)) return undefined;
  const hasFailed = failedSlots.includes(current.slot);
  if (displacementOf(tx, current)) return 'deferred';
  if (hasFailed && !(successor?.desired === 'ready' && successor.status.prepared)) return 'deferred';
  if (!hasEnded(current) && !isAnswering(state, current.nodeId)) return 'waiting';
  if (!successor || successor.unplacedAtMs !== undefined) return 'unplaced';
  if (isStuck(successor) && !hasFailed) return 'stuck';
  const { prepared } = successor.status;
  if (!prepared && tx.isOverdue(serviceAndSlots(service.name), successor.createdAtMs, PULL_DEADLINE_MS))
    return 'overdue';
  if (successor.desired === 'running') return 'started';
  const isHeard = state.presenceOf(successor.nodeId) === 'heard' && isAnswering(state, successor.nodeId);
  if (!prepared || !isHeard || successor.spec !== service.spec) return 'waiting';
  return current.status.up && !current.status.crashes ? 'ready' : 'idle';
}

/** A service's slots by stage. A deadline that can change a stage wakes all of the slots, which rebuilds this index. */
export function stagesOf(tx: Transaction, service: Service, failedSlots: string[]): SlotIndex<Stage> {
  return tx.state.slotIndexes.of(service.name, 'stages', [service.spec, failedSlots.join()], (tasks) =>
    stageOf(tx, service, failedSlots, tasks),
  );
}
