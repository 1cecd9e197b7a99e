import type { TaskSpec } from '../../../shared/model/spec.ts';
import type { Change, Revision, Service } from '../state/records.ts';
import { type Piece, pieceKey } from '../state/secrets.ts';
import type { State } from '../state/state.ts';

const ofTask = (task: TaskSpec | undefined): string[] =>
  task?.container.files?.flatMap(({ version }) => version ?? []) ?? [];
const ofRevision = (revision: Revision | undefined): string[] =>
  revision?.releases.flatMap(({ task }) => ofTask(task)) ?? [];
/** What an automatic rollback goes back to may be older than every revision that is kept. */
const ofUpdate = (service: Service | undefined): string[] => ofTask(service?.update?.from?.task);

function namedBy(change: Change, side: 'before' | 'after'): string[] {
  switch (change.kind) {
    case 'spec':
      return ofTask(change[side]);
    case 'revision':
      return ofRevision(change[side]);
    case 'service':
      return ofUpdate(change[side]);
    case 'object':
      return change[side] ? [change[side].version] : [];
    default:
      return [];
  }
}

function* namedInState(state: State): Generator<string> {
  for (const { version } of state.files.tables.object.values()) yield version;
  for (const spec of state.specs.values()) yield* ofTask(spec);
  for (const service of state.services.values()) yield* ofUpdate(service);
  for (const revision of state.revisions.values()) yield* ofRevision(revision);
}

export function keepVersion(state: State, pieces: Piece[]): void {
  const { piece: table } = state.files.tables;
  for (const piece of pieces) if (!table.get(pieceKey(piece))) table.put(piece);
}

/** Drops the versions that these changes left with nothing that names them. */
export function dropUnnamedVersions(state: State, changes: Change[]): void {
  const doubted = new Set<string>();
  for (const change of changes) {
    const before = namedBy(change, 'before');
    if (before.length === 0) continue;
    const after = new Set(namedBy(change, 'after'));
    for (const version of before) if (!after.has(version)) doubted.add(version);
  }
  if (doubted.size === 0) return;
  for (const version of namedInState(state)) if (doubted.delete(version) && doubted.size === 0) return;
  for (const version of doubted) {
    for (const key of [...state.files.piecesByVersion.of(version).keys()]) state.files.tables.piece.delete(key);
  }
}
