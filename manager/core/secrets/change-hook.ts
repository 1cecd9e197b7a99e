// The change hook for secrets, configs and project folders.

import type { TaskSpec } from '../../../shared/model/spec.ts';
import type { Change, Revision, Service } from '../state/records.ts';
import type { State } from '../state/state.ts';
import type { Transaction } from '../state/transaction.ts';
import { recordProjectFolders } from './homes.ts';

const versionsInTask = (task: TaskSpec | undefined): string[] =>
  task?.container.files?.flatMap(({ version }) => version ?? []) ?? [];
const versionsInRevision = (revision: Revision | undefined): string[] =>
  revision?.releases.flatMap(({ task }) => versionsInTask(task)) ?? [];
/** An automatic rollback may go back to a release that is older than every revision kept. */
const versionsInUpdate = (service: Service | undefined): string[] => versionsInTask(service?.update?.from?.task);

/** The versions that a changed record refers to, before or after the change. */
function versionsIn(change: Change, side: 'before' | 'after'): string[] {
  switch (change.kind) {
    case 'spec':
      return versionsInTask(change[side]);
    case 'revision':
      return versionsInRevision(change[side]);
    case 'service':
      return versionsInUpdate(change[side]);
    case 'object':
      return change[side] ? [change[side].version] : [];
    default:
      return [];
  }
}

function* versionsInUse(state: State): Generator<string> {
  for (const { version } of state.files.tables.object.values()) yield version;
  for (const spec of state.specs.values()) yield* versionsInTask(spec);
  for (const service of state.services.values()) yield* versionsInUpdate(service);
  for (const revision of state.revisions.values()) yield* versionsInRevision(revision);
}

/** Deletes the content of each version whose last reference these changes removed. */
function dropUnusedVersions(state: State, changes: Change[]): void {
  const unused = new Set<string>();
  for (const change of changes) {
    const before = versionsIn(change, 'before');
    if (before.length === 0) continue;
    const after = new Set(versionsIn(change, 'after'));
    for (const version of before) if (!after.has(version)) unused.add(version);
  }
  if (unused.size === 0) return;
  for (const version of versionsInUse(state)) if (unused.delete(version) && unused.size === 0) return;
  for (const version of unused) {
    for (const key of [...state.files.piecesByVersion.of(version).keys()]) state.files.tables.piece.delete(key);
  }
}

export function onSecretChanges({ state }: Transaction, changes: Change[]): void {
  dropUnusedVersions(state, changes);
  recordProjectFolders(state, changes);
}
