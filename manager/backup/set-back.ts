import type { State } from '../state/state.ts';

/** More leaders than a cluster has had since its backup, for a host whose clock is wrong. */
const EPOCHS_SKIPPED = 100_000;

/** Marks a state as that of an earlier time, so that nothing is decided from it until that is confirmed. */
export function setBack(state: State, backupAtMs: number, seenEpoch = 0): void {
  const { cluster } = state;
  // Agents refuse an epoch below one that they have seen, and the same backup may have been restored before.
  const epoch = Math.max(Math.max(cluster.epoch, seenEpoch) + EPOCHS_SKIPPED, Math.floor(Date.now() / 1000));
  const nodeNames = [...state.nodes.values()].flatMap(({ name, status }) => (status === 'ready' ? name : []));
  const restored = state.nodes.size > 0 ? { backupAtMs, nodeNames } : undefined;
  state.clusters.put({ ...cluster, epoch, restored: cluster.restored ?? restored });
}
