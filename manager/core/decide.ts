import { onVolumeChanges } from './commands/volumes/change-hook.ts';
import { enforce } from './enforcer/enforce.ts';
import { onImageChanges } from './images/change-hook.ts';
import { onNetworkChanges } from './network/change-hook.ts';
import { onDataChanges } from './orchestrator/data-hook.ts';
import { onDependencyChanges } from './orchestrator/dependencies.ts';
import { advanceUpdates, orchestrate } from './orchestrator/orchestrate.ts';
import { schedule } from './scheduler/schedule.ts';
import { onSecretChanges } from './secrets/change-hook.ts';
import type { Change } from './state/records.ts';
import type { State } from './state/state.ts';
import { hookStepOf } from './state/stuck.ts';
import type { Transaction } from './state/transaction.ts';
import { Work } from './state/work.ts';

/** One change leads to a handful of rounds. More than this means that two decisions keep undoing each other. */
const MAX_ROUNDS = 100;

/**
 * Each hook sees every change once, before the round that decides on it. A hook may write, and may add to `tx.work`.
 */
const CHANGE_HOOKS = [
  onNetworkChanges,
  onVolumeChanges,
  onDataChanges,
  onDependencyChanges,
  onSecretChanges,
  onImageChanges,
];

function dropUnusedSpecs(state: State, changes: Change[]): void {
  for (const { kind, before, after } of changes) {
    if ((kind !== 'task' && kind !== 'service') || !before || before.spec === after?.spec) continue;
    if (!state.isUsed(before.spec)) state.specs.delete(before.spec.id);
  }
}

function runHooks(tx: Transaction, changes: readonly Change[]): void {
  const { skips } = tx;
  const included = changes.filter((change) => !skips?.(hookStepOf(change)));
  if (skips) tx.missedChanges = [...tx.missedChanges, ...changes.filter((change) => skips(hookStepOf(change)))];
  for (const hook of CHANGE_HOOKS) hook(tx, included);
}

/** The work for the enforcer, without the nodes whose step is stuck. `work` is not changed, since it may be retried. */
function evictionsOf({ skips }: Transaction, work: Work): Work {
  if (!skips) return work;
  const evictions = new Work();
  for (const id of work.alteredNodes) if (!skips(`decide node/${id}`)) evictions.addNode(id);
  return evictions;
}

/**
 * Makes all the decisions that follow from the journal's changes. Each round runs the change hooks, evicts,
 * orchestrates and schedules, and the next round takes up what that wrote, until nothing changes. While a restore waits
 * to be confirmed, nothing is decided.
 */
export function decide(tx: Transaction): void {
  const { journal } = tx.state;
  if (tx.state.clusters.get('this')?.restored) return;
  let sweptUpTo = tx.decidedUpTo;
  const missed = tx.missedChanges;
  tx.missedChanges = [];
  if (missed.length > 0) runHooks(tx, missed);
  for (let round = 0; round < MAX_ROUNDS; round++) {
    while (tx.decidedUpTo < journal.length) {
      const changes = journal.slice(tx.decidedUpTo);
      tx.decidedUpTo = journal.length;
      for (const change of changes) tx.work.addChange(change);
      runHooks(tx, changes);
    }
    const { work } = tx;
    tx.work = new Work();
    if (!work.isEmpty) {
      enforce(tx, evictionsOf(tx, work));
      orchestrate(tx, work);
      schedule(tx, work);
    } else if (tx.updating.size > 0) {
      advanceUpdates(tx);
    } else {
      dropUnusedSpecs(tx.state, journal.slice(sweptUpTo));
      sweptUpTo = journal.length;
      if (tx.decidedUpTo === journal.length) return;
    }
  }
  throw new Error(`decisions did not settle in ${MAX_ROUNDS} rounds`);
}
