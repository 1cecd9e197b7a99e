// When snapshots are due, and the commands that record their settings and outcomes.
import type { NotCovered } from '../../../shared/api/snapshots.ts';
import { nextRunMs } from '../../../shared/model/cron.ts';
import { backOffMs } from '../../../shared/util/back-off.ts';
import { Refusal } from '../../../shared/util/errors.ts';
import { formatDuration } from '../../../shared/util/quantity.ts';
import { CLUSTER_STATE, type SnapshotSettings, type SnapshotStatus } from '../state/snapshots.ts';
import type { State } from '../state/state.ts';
import type { Transaction } from '../state/transaction.ts';
import { usesOf } from './coverage.ts';

export const DEFAULT_SCHEDULE = '0 3 * * *';
const FIRST_RETRY_MS = 15 * 60_000;
const MAX_RETRY_MS = 6 * 3_600_000;
/** A snapshot is overdue if it has not ended this long after it was due. */
const OVERDUE_MS = 6 * 3_600_000;

export function findSettings({ snapshots: { settings } }: State): SnapshotSettings {
  if (settings) return settings;
  throw new Refusal(
    'conflict',
    'snapshots are off; "berth snapshot setup REPOSITORY --password-file FILE" turns them on',
  );
}

/** Reading a pattern takes about a millisecond, and every status is looked at every few seconds. */
const scheduled = new WeakMap<SnapshotStatus, { key: string; atMs: number }>();

/** The first time on its schedule since the latest attempt. It is in the past if the manager was down then. */
function scheduledMs(state: State, status: SnapshotStatus): number {
  const { schedule, timezone } = findSettings(state);
  const config = state.services.get(status.subject)?.snapshot;
  const cron = (config ? config.schedule : undefined) ?? schedule;
  const [key, known] = [`${cron} ${timezone}`, scheduled.get(status)];
  if (known?.key === key) return known.atMs;
  const atMs = nextRunMs({ cron, timezone }, status.triedAtMs);
  scheduled.set(status, { key, atMs });
  return atMs;
}

export function dueMs(state: State, status: SnapshotStatus, nowMs: number): number {
  const { failure, triedAtMs } = status;
  // An attempt that seems to be far in the future was made before the clock was set back.
  if (triedAtMs > nowMs + OVERDUE_MS) return nowMs;
  const retryMs = failure ? failure.atMs + backOffMs(failure.count - 1, FIRST_RETRY_MS, MAX_RETRY_MS) : Infinity;
  return Math.min(scheduledMs(state, status), retryMs);
}

export function isOverdue(state: State, status: SnapshotStatus, nowMs: number): boolean {
  return nowMs - scheduledMs(state, status) > OVERDUE_MS;
}

export function problemOf(state: State, status: SnapshotStatus, nowMs: number): string | undefined {
  if (status.failure || !isOverdue(state, status, nowMs)) return status.failure?.error;
  return `it was due ${formatDuration(nowMs - scheduledMs(state, status))} ago`;
}

/** The subjects that lack a status or no longer need theirs. */
export function staleSubjects(state: State): string[] {
  const { settings, tables } = state.snapshots;
  const covered = settings ? [...state.services.values()].filter((each) => usesOf(state, each).length > 0) : [];
  const wanted = new Set([...(settings ? [CLUSTER_STATE] : []), ...covered.map(({ name }) => name)]);
  return [
    ...[...wanted].filter((subject) => !tables.snapshotStatus.get(subject)),
    ...[...tables.snapshotStatus.keys()].filter((subject) => !wanted.has(subject)),
  ];
}

/**
 * A new service's first snapshot waits for its schedule. One that was taken at once would be of an empty database, and
 * would be the newest just when the user means to restore.
 */
export function reviewStatuses({ state, nowMs }: Transaction): void {
  const { snapshotStatus } = state.snapshots.tables;
  for (const subject of staleSubjects(state))
    if (snapshotStatus.get(subject)) snapshotStatus.delete(subject);
    else snapshotStatus.put({ subject, triedAtMs: nowMs });
}

export function setUpSnapshots(tx: Transaction, settings: SnapshotSettings, actor: string): void {
  const { settings: before, tables } = tx.state.snapshots;
  const isSame = before?.repositoryId === settings.repositoryId;
  if (!isSame) for (const subject of [...tables.snapshotStatus.keys()]) tables.snapshotStatus.delete(subject);
  tables.snapshotSettings.put({ ...settings, checkError: isSame ? before.checkError : undefined });
  reviewStatuses(tx);
  const message = `snapshots go to ${settings.repository}, on the schedule "${settings.schedule}"`;
  tx.emit({ type: 'snapshot.set-up', message, actor });
}

export function disableSnapshots(tx: Transaction, actor: string): SnapshotSettings {
  const settings = findSettings(tx.state);
  tx.state.snapshots.tables.snapshotSettings.delete('this');
  reviewStatuses(tx);
  tx.emit({ type: 'snapshot.disabled', message: `snapshots to ${settings.repository} were turned off`, actor });
  return settings;
}

export interface Attempt {
  subject: string;
  beganAtMs: number;
  /** Undefined if it failed, or if all of the data was left out. */
  saved?: SnapshotStatus['last'];
  error?: string | undefined;
  leftOut?: NotCovered[] | undefined;
}

export function noteAttempt(tx: Transaction, { subject, beganAtMs, saved, error, leftOut }: Attempt): void {
  const { settings, tables } = tx.state.snapshots;
  if (!settings) return;
  const before = tables.snapshotStatus.get(subject);
  const count = (before?.failure?.count ?? 0) + 1;
  tables.snapshotStatus.put({
    subject,
    triedAtMs: beganAtMs,
    last: saved ?? before?.last,
    failure: error === undefined ? undefined : { error, count, atMs: tx.nowMs },
    leftOut: leftOut ?? before?.leftOut,
  });
  const service = subject === CLUSTER_STATE ? undefined : subject;
  const emit = (type: string, message: string): void => tx.emit({ type: `snapshot.${type}`, message, service });
  if (error !== undefined) emit('failed', `the snapshot of ${subject} failed: ${error}`);
  if (saved) {
    const pause = saved.pausedMs > 0 ? `, with a pause of ${formatDuration(saved.pausedMs)}` : '';
    emit('taken', `${subject} was saved in the snapshot ${saved.id}${pause}`);
  }
  for (const { data, reason } of leftOut ?? [])
    if (!before?.leftOut?.some((each) => each.data === data))
      emit('left-out', `snapshots leave out ${data}: ${reason}`);
}
