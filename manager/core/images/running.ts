// Pins a service to the image that its containers already run, without replacing any of them.

import { parsePlatform, runsOn } from '../../../shared/model/platform.ts';
import type { TaskSpec } from '../../../shared/model/spec.ts';
import { sameContent } from '../../../shared/util/canonical.ts';
import { applyRelease, releaseOf } from '../orchestrator/release.ts';
import type { PinnedImage } from '../state/images.ts';
import { isWanted } from '../state/queries.ts';
import type { Release, Service, Task } from '../state/records.ts';
import type { State } from '../state/state.ts';
import type { Transaction } from '../state/transaction.ts';
import { pinnedImageOf, withImage } from './pinning.ts';
import { predatesImageSupply } from './uses.ts';

export function namesSameImage(one: TaskSpec, other: TaskSpec): boolean {
  const naming = ({ container, imageDigest }: TaskSpec): unknown => [
    container.image,
    container.imageSource,
    imageDigest,
  ];
  return sameContent(naming(one), naming(other));
}

/**
 * Whether each node still resolves the tag for itself, and so may get a different image. `pull_policy: always` asks for
 * just that, and is left alone.
 */
export function awaitsPin(task: TaskSpec): boolean {
  const { image, imageSource } = task.container;
  if (pinnedImageOf(task) || image.includes('@')) return false;
  return imageSource?.pullPolicy !== 'always' || imageSource.repin === true;
}

/** The tasks that have a container of the image that the service names now. It stops looking once it has `most`. */
export function startedTasks(state: State, { name, spec }: Service, most: number): Task[] {
  const hasStarted = ({ status }: Task): boolean => status.started ?? status.state === 'running';
  const found: Task[] = [];
  for (const tasks of state.slotsByService.of(name).values()) {
    found.push(...tasks.filter((task) => isWanted(task) && hasStarted(task) && namesSameImage(task.spec, spec)));
    if (found.length >= most) break;
  }
  return found;
}

/**
 * Whether all of the service's nodes can run the image. A shipped image is for certain platforms, and pinning it would
 * evict tasks from other nodes.
 */
function suitsItsNodes(state: State, { name }: Service, { shipped }: PinnedImage): boolean {
  if (!shipped) return true;
  const nodes = state.tasksOf(name).flatMap((task) => (isWanted(task) && state.nodes.get(task.nodeId)) || []);
  return nodes.every((node) => {
    const own = node.fingerprint.platform;
    return !predatesImageSupply(node) && shipped.some(({ platform }) => !own || runsOn(parsePlatform(platform), own));
  });
}

/**
 * Pins the service, and its revisions so that a rollback keeps the image. Does nothing if the service's image has
 * changed since the spec `seen`.
 */
export function pinRunningImage(tx: Transaction, name: string, seen: TaskSpec, image: PinnedImage): void {
  const { state } = tx;
  const before = state.services.get(name);
  if (!before || !namesSameImage(before.spec, seen) || !suitsItsNodes(state, before, image)) return;
  const own = releaseOf(before);
  const pinned = (release: Release): Release =>
    release.name === own.name && namesSameImage(release.task, seen)
      ? { ...release, task: withImage(release.task, image) }
      : release;
  // Keep only the new spec from `applyRelease`: there is nothing to roll out, and an update under way goes on.
  const { spec } = applyRelease(tx, before.stack, pinned(own), 'update').service;
  const { update } = before;
  state.services.put({ ...before, spec, update: update?.from ? { ...update, from: pinned(update.from) } : update });
  for (const task of state.tasksOf(name)) if (task.spec === before.spec) state.tasks.put({ ...task, spec });
  for (const revision of [...state.revisionsByStack.of(before.stack).values()]) {
    const releases = revision.releases.map(pinned);
    if (!sameContent(releases, revision.releases)) state.revisions.put({ ...revision, releases });
  }
}
