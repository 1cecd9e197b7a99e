import { sameContent } from '../../../../shared/util/canonical.ts';
import type { Hold, Node } from '../../state/records.ts';
import type { State } from '../../state/state.ts';
import type { Transaction } from '../../state/transaction.ts';
import { UNCONFIRMED } from '../cluster.ts';

/** More leaders than a cluster has had since its backup, for a host whose clock is wrong. */
const EPOCHS_SKIPPED = 100_000;

const BEHIND =
  'the manager\'s state is older than its nodes\', and it changes nothing until that is confirmed; see "berth restore --status"';

export function noticeOf({ isFoundBehind }: Hold): string {
  return isFoundBehind ? BEHIND : UNCONFIRMED;
}

function readyNodeNames(state: State): string[] {
  return [...state.nodes.values()].flatMap(({ name, status }) => (status === 'ready' ? name : []));
}

/** Marks a state as that of an earlier time, so that nothing is decided from it until that is confirmed. */
export function setBack(state: State, backupAtMs: number, seenEpoch?: number): void {
  const { cluster } = state;
  // Agents refuse an epoch below one that they have seen, and the same backup may have been restored before.
  const epoch = Math.max(Math.max(cluster.epoch, seenEpoch ?? 0) + EPOCHS_SKIPPED, Math.floor(Date.now() / 1000));
  const hold = {
    backupAtMs,
    nodeNames: readyNodeNames(state),
    ...(seenEpoch !== undefined && { isFoundBehind: true }),
  };
  state.clusters.put({ ...cluster, epoch, restored: cluster.restored ?? (state.nodes.size > 0 ? hold : undefined) });
}

/** The same for a running manager, which has found a node ahead of it. `seenEpoch` is the highest that the node has seen. */
export function holdFor(tx: Transaction, node: Node, backupAtMs: number, seenEpoch: number): void {
  const { state } = tx;
  const { cluster } = state;
  const hold: Hold = { ...(cluster.restored ?? { backupAtMs, nodeNames: readyNodeNames(state), isFoundBehind: true }) };
  hold.nodeNames = [...new Set([...hold.nodeNames, node.name])];
  // Such a node follows a manager that was restored in this one's place, and only the user's word takes it back.
  const isTaken = seenEpoch - cluster.epoch >= EPOCHS_SKIPPED / 2;
  if (isTaken) hold.epochToPass = Math.max(hold.epochToPass ?? 0, seenEpoch);
  const epoch = seenEpoch > cluster.epoch && !isTaken ? seenEpoch + 1 : cluster.epoch;
  const next = { ...cluster, epoch, restored: hold };
  if (!sameContent(next, cluster)) state.clusters.put(next);
  if (cluster.restored) return;
  const message = `${node.name} has seen changes that the manager lacks: ${BEHIND}`;
  tx.emit({ type: 'cluster.behind', message, node: node.name });
}

/** A manager that starts on a store that was set back says so. */
export function announceHold(tx: Transaction): void {
  const { restored } = tx.state.cluster;
  if (restored) tx.emit({ type: 'cluster.behind', message: noticeOf(restored) });
}
