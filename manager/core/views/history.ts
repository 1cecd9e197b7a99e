// `berth history`: a stack's revisions, and what each one changed.

import type { Revision } from '../../../shared/api/schemas.ts';
import { revisionsOf } from '../orchestrator/revisions.ts';
import { findStack } from '../state/find.ts';
import type { Release } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { changesBetween } from './changes.ts';

type Row = Revision['services'][number];

function rowOf(stack: string, release: Release, action: Row['action'], changes: string[], failed: boolean): Row {
  const { container, imageDigest = null } = release.task;
  return { name: `${stack}_${release.name}`, image: container.image, imageDigest, action, changes, failed };
}

export function historyOf(state: State, _nowMs: number, stack: string): Revision[] {
  findStack(state, stack);
  const revisions = revisionsOf(state, stack);
  return revisions.map(({ number, atMs, actor, cause, releases, failed }, index) => {
    // What came before the oldest revision kept is unknown, so that revision shows no changes.
    const earlier = revisions[index - 1]?.releases ?? (number === 1 ? [] : releases);
    const rows = releases.map((release) => {
      const before = earlier.find(({ name }) => name === release.name);
      const changes = before ? changesBetween(before, release).map(({ field }) => field) : [];
      const action = !before ? 'create' : changes.length > 0 ? 'update' : 'unchanged';
      return rowOf(stack, release, action, changes, failed.includes(release.name));
    });
    const removed = earlier.filter(({ name }) => !releases.some((release) => release.name === name));
    return {
      revision: number,
      time: new Date(atMs).toISOString(),
      actor,
      cause,
      current: index === revisions.length - 1,
      services: [...rows, ...removed.map((release) => rowOf(stack, release, 'remove', [], false))],
    };
  });
}
