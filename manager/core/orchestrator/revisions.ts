import { sameContent } from '../../../shared/util/canonical.ts';
import type { Release, Revision, Service } from '../state/records.ts';
import { revisionKey, type State } from '../state/state.ts';
import type { Transaction } from '../state/transaction.ts';
import { releaseOf } from './release.ts';

// The history of each stack, which `berth rollback` goes back in.

export const MAX_REVISIONS = 10;

/** A stack's revisions, oldest first. */
export function revisionsOf(state: State, stack: string): Revision[] {
  return [...state.revisionsByStack.of(stack).values()].sort((a, b) => a.number - b.number);
}

export function releasesOf(state: State, stack: string): Release[] {
  return [...state.servicesByStack.of(stack).values()].map(releaseOf).sort((a, b) => (a.name < b.name ? -1 : 1));
}

export function forgetRevision(state: State, revision: Revision): void {
  state.revisions.delete(revisionKey(revision));
}

/** Records the stack's current releases as a revision, unless they are the same as the latest revision's. */
export function recordRevision({ state, nowMs }: Transaction, stack: string, cause: string, actor: string): void {
  const revisions = revisionsOf(state, stack);
  const [latest, releases] = [revisions.at(-1), releasesOf(state, stack)];
  if (releases.length === 0 || sameContent(latest?.releases, releases)) return;
  state.revisions.put({ stack, number: (latest?.number ?? 0) + 1, atMs: nowMs, cause, actor, releases, failed: [] });
  for (const old of revisions.slice(0, 1 - MAX_REVISIONS)) forgetRevision(state, old);
}

/**
 * Scaling makes no revision. It rewrites the count in the latest revisions that had the old count, so that a rollback
 * doesn't undo the scaling unasked.
 */
export function rescaleRevisions(state: State, service: Service, replicas: number): void {
  const { name } = releaseOf(service);
  for (const revision of revisionsOf(state, service.stack).reverse()) {
    if (revision.releases.find((release) => release.name === name)?.replicas !== service.replicas) return;
    const releases = revision.releases.map((release) => (release.name === name ? { ...release, replicas } : release));
    state.revisions.put({ ...revision, releases });
  }
}

/**
 * Marks the service's current release as failed or not, in every revision that has it. A rollback skips failed ones.
 */
export function markRelease(state: State, service: Service, hasFailed: boolean): void {
  const { name, task, restarts } = releaseOf(service);
  for (const revision of revisionsOf(state, service.stack)) {
    const theirs = revision.releases.find((release) => release.name === name);
    if (
      revision.failed.includes(name) === hasFailed ||
      theirs?.restarts !== restarts ||
      !sameContent(theirs?.task, task)
    )
      continue;
    const others = revision.failed.filter((other) => other !== name);
    state.revisions.put({ ...revision, failed: hasFailed ? [...others, name] : others });
  }
}
