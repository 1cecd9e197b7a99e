// What a manager writes when it starts to lead.

import type { TermRecord } from '../state/records.ts';
import type { Transaction } from '../state/transaction.ts';

/** How many terms the cluster's record keeps. */
export const MAX_TERMS = 200;

/**
 * Starts a term with a random id. This must be a leader's first write: a copy of the store then continues with terms
 * that no node has seen, which is how restore/history.ts tells it from the original.
 */
export function recordTerm({ state, random, nowMs }: Transaction): void {
  const { cluster, lastEventSequence: afterSequence } = state;
  const lastTime = state.events.get(String(afterSequence))?.time;
  const asOfMs = cluster.restored?.backupAtMs ?? (lastTime ? Date.parse(lastTime) : nowMs);
  const term: TermRecord = { id: random.id(), afterEpoch: cluster.epoch, afterSequence, asOfMs };
  state.clusters.put({ ...cluster, terms: [...(cluster.terms ?? []), term].slice(-MAX_TERMS) });
}

/** Raises the epoch, so that agents refuse the previous leader, and has every service and node decided again. */
export function takeOver(tx: Transaction): void {
  const { state } = tx;
  state.clusters.put({ ...state.cluster, epoch: state.cluster.epoch + 1 });
  tx.emit({ type: 'manager.started', message: 'the manager started' });
  tx.work.addEverything(state);
}
