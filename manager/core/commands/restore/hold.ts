// The hold after a restore. A manager whose store is older than its nodes decides nothing until the restore is
// confirmed, since it would stop newer containers and start tasks on stale data.

import { sameContent } from '../../../../shared/util/canonical.ts';
import type { Hold, Node } from '../../state/records.ts';
import type { State } from '../../state/state.ts';
import type { Transaction } from '../../state/transaction.ts';

/**
 * How far a restore raises the epoch. It exceeds the number of leaders since any backup, in case the host's clock is
 * wrong.
 */
const EPOCHS_SKIPPED = 100_000;

const RESTORED =
  'the cluster was restored from a backup, and changes nothing until that is confirmed; see "berth restore --status"';
const BEHIND =
  'the manager\'s state is older than its nodes\', and it changes nothing until that is confirmed; see "berth restore --status"';

/** What users are told while the hold lasts. */
export function noticeOf({ isFoundBehind }: Hold): string {
  return isFoundBehind ? BEHIND : RESTORED;
}

function readyNodeNames(state: State): string[] {
  return [...state.nodes.values()].flatMap(({ name, status }) => (status === 'ready' ? name : []));
}

/** Puts a hold on a state that has just been loaded from an older copy, and raises its epoch. */
export function holdRestoredState(state: State, nowMs: number, backupAtMs: number, seenEpoch?: number): void {
  const { cluster } = state;
  // Agents refuse an epoch below one that they have seen. The clock is used because the same backup may have been
  // restored before.
  const epoch = Math.max(Math.max(cluster.epoch, seenEpoch ?? 0) + EPOCHS_SKIPPED, Math.floor(nowMs / 1000));
  const hold = {
    backupAtMs,
    nodeNames: readyNodeNames(state),
    ...(seenEpoch !== undefined && { isFoundBehind: true }),
  };
  state.clusters.put({ ...cluster, epoch, restored: cluster.restored ?? (state.nodes.size > 0 ? hold : undefined) });
}

/**
 * Puts a hold on a running manager that has found `node` ahead of it. `seenEpoch` is the highest epoch that the node
 * has seen.
 */
export function holdFor(tx: Transaction, node: Node, backupAtMs: number, seenEpoch: number): void {
  const { state } = tx;
  const { cluster } = state;
  const hold: Hold = { ...(cluster.restored ?? { backupAtMs, nodeNames: readyNodeNames(state), isFoundBehind: true }) };
  hold.nodeNames = [...new Set([...hold.nodeNames, node.name])];
  // An epoch this far ahead means that the node follows another manager, restored in this one's place. Only the user's
  // confirmation takes the node back.
  const followsAnotherManager = seenEpoch - cluster.epoch >= EPOCHS_SKIPPED / 2;
  if (followsAnotherManager) hold.epochToPass = Math.max(hold.epochToPass ?? 0, seenEpoch);
  const epoch = seenEpoch > cluster.epoch && !followsAnotherManager ? seenEpoch + 1 : cluster.epoch;
  const next = { ...cluster, epoch, restored: hold };
  if (!sameContent(next, cluster)) state.clusters.put(next);
  if (cluster.restored) return;
  const message = `${node.name} has seen changes that the manager lacks: ${BEHIND}`;
  tx.emit({ type: 'cluster.behind', message, node: node.name });
}

/** Emits an event if the manager starts under a hold. */
export function announceHold(tx: Transaction): void {
  const { restored } = tx.state.cluster;
  if (restored) tx.emit({ type: 'cluster.behind', message: noticeOf(restored) });
}

/**
 * Lifts the hold, so that decisions resume from the restored state. With no actor, the nodes were found to match it.
 */
export function confirmRestore(tx: Transaction, actor?: string): void {
  const { state } = tx;
  if (!state.cluster.restored) return;
  state.clusters.put({ ...state.cluster, restored: undefined });
  const message = actor ? 'the restore was confirmed' : 'the nodes hold just what the restored backup has';
  tx.emit({ type: 'cluster.restored', message, actor });
  tx.work.addEverything(state);
}
