import type { UpdateConfig } from '../../../shared/model/spec.ts';
import { sameContent } from '../../../shared/util/canonical.ts';
import { emitServiceEvent } from '../state/events.ts';
import { isStopped, isWanted } from '../state/queries.ts';
import type { Failure, Service, Update } from '../state/records.ts';
import type { Transaction } from '../state/transaction.ts';
import { applyRelease } from './release.ts';
import { markRelease, recordRevision } from './revisions.ts';
import { Rollout } from './rollout.ts';

function configOf(service: Service, { kind }: Update): UpdateConfig {
  return (kind === 'rollback' ? service.rollbackConfig : service.updateConfig) ?? {};
}

function pause(tx: Transaction, service: Service, update: Update, failure: Failure): void {
  const message = update.failure
    ? `${failure.message}; it was rolling back because: ${update.failure.message}`
    : failure.message;
  tx.state.services.put({ ...service, update: { ...update, state: 'paused', failure: { ...failure, message } } });
  emitServiceEvent(tx, service, `${update.kind}.paused`, `had its ${update.kind} paused: ${message}`);
}

/** Replaces a failed update with a rollback to the release `from`. */
function rollBack(
  tx: Transaction,
  service: Service,
  update: Update,
  from: NonNullable<Update['from']>,
  failure: Failure,
): void {
  const { services } = tx.state;
  services.put({ ...service, update });
  const back = applyRelease(tx, service.stack, from, 'rollback').service;
  // The `rollback_config` that counts is that of the release that failed.
  const config = service.rollbackConfig;
  services.put({ ...back, update: back.update && { ...back.update, failure, config } });
  recordRevision(tx, service.stack, 'automatic rollback', 'manager');
  emitServiceEvent(tx, service, 'update.rolling-back', `is being rolled back: ${failure.message}`);
}

/** Takes an update, a rollback or a rebalance a step further, and completes it when no step is left. */
export function advanceUpdate(tx: Transaction, service: Service): void {
  const { state } = tx;
  const before = service.update;
  if (!before || before.state === 'paused') return;
  const config = before.config ?? configOf(service, before);
  const rollout = new Rollout(tx, service, before, config);
  const stages = rollout.assess();
  const { update, failure } = rollout;

  const { failureAction = 'pause', maxFailureRatio = 0 } = config;
  if (failure) {
    const slots = [...state.slotsByService.of(service.name).values()].filter((tasks) => tasks.some(isWanted)).length;
    if (update.failedSlots.length > maxFailureRatio * slots || update.failedSlots.length >= slots) {
      if (update.kind === 'update') markRelease(state, service, true);
      if (failureAction === 'rollback' && update.from) rollBack(tx, service, update, update.from, failure);
      else if (failureAction !== 'continue') pause(tx, service, update, failure);
      if (failureAction !== 'continue') return;
    }
  }

  if (stages) rollout.switchOver(stages);
  const isActive = rollout.waiting > 0 || Object.keys(update.watched).length > 0;
  update.state = isActive ? 'running' : rollout.blocked > 0 ? 'blocked' : 'completed';
  update.blockedAtMs = update.state === 'blocked' ? (before.blockedAtMs ?? tx.nowMs) : undefined;
  if (update.state === 'completed') {
    // Forget the way back, so that a node which returns next week and fails doesn't roll back the whole service.
    update.from = undefined;
    // A stop ends an update too, but says nothing of whether the release works.
    if (before.state !== 'completed' && !isStopped(service)) {
      if (update.failedSlots.length === 0) markRelease(state, service, false);
      emitServiceEvent(tx, service, `${update.kind}.completed`, `has finished its ${update.kind}`);
    }
  }
  const updating = update.state !== 'completed' || rollout.deferred > 0 || failure !== undefined;
  if (!updating || !sameContent({ ...before, from: undefined }, { ...update, from: undefined })) {
    state.services.put({ ...service, updating, update });
  }
}
