import type { Turn } from '../state/transaction.ts';

export const UNCONFIRMED =
  'the cluster was restored from a backup, and changes nothing until that is confirmed; see "berth restore --status"';

/** A manager's first command. From here on, agents refuse the manager before it. */
export function takeOver(turn: Turn): void {
  const { state } = turn;
  state.clusters.put({ ...state.cluster, epoch: state.cluster.epoch + 1 });
  turn.emit({ type: 'manager.started', message: 'the manager started' });
  turn.work.addEverything(state);
}

/** Decisions begin again, from the state that the backup had. With no actor, the nodes were found to match it. */
export function confirmRestore(turn: Turn, actor?: string): void {
  const { state } = turn;
  if (!state.cluster.restored) return;
  state.clusters.put({ ...state.cluster, restored: undefined });
  const message = actor ? 'the restore was confirmed' : 'the nodes hold just what the restored backup has';
  turn.emit({ type: 'cluster.restored', message, actor });
  turn.work.addEverything(state);
}
