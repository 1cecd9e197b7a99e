import type { Transaction } from '../state/transaction.ts';

export const UNCONFIRMED =
  'the cluster was restored from a backup, and changes nothing until that is confirmed; see "berth restore --status"';

/** A manager's first command. From here on, agents refuse the manager before it. */
export function takeOver(tx: Transaction): void {
  const { state } = tx;
  state.clusters.put({ ...state.cluster, epoch: state.cluster.epoch + 1 });
  tx.emit({ type: 'manager.started', message: 'the manager started' });
  tx.work.addEverything(state);
}

/** Decisions begin again, from the state that the backup had. With no actor, the nodes were found to match it. */
export function confirmRestore(tx: Transaction, actor?: string): void {
  const { state } = tx;
  if (!state.cluster.restored) return;
  state.clusters.put({ ...state.cluster, restored: undefined });
  const message = actor ? 'the restore was confirmed' : 'the nodes hold just what the restored backup has';
  tx.emit({ type: 'cluster.restored', message, actor });
  tx.work.addEverything(state);
}
