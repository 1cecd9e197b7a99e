import { referenceOf } from '../../shared/image-reference.ts';
import type { ImageSource, ShippedImage } from '../../shared/model/image.ts';
import type { TaskSpec } from '../../shared/model/spec.ts';
import { remainingMs } from '../state/queries.ts';

/** What a registry said of a tag. Nothing: it was not asked. */
export type Found = { digest: string; platforms: string[] } | Error | undefined;

export interface Pinned {
  task: TaskSpec;
  warning?: string;
}

/** `before` is what the service runs now, if that has the same image name. */
export function wantsLookUp(
  task: TaskSpec,
  before: TaskSpec | undefined,
  lastMs: number | undefined,
  nowMs: number,
): boolean {
  const { image, imageSource: { pullPolicy, refreshMs, shipped } = {} } = task.container;
  if (shipped || pullPolicy === 'never') return false;
  if (pullPolicy !== 'missing' || !before?.imageDigest) return true;
  // The Compose specification has `latest` pulled even under `missing`.
  if (refreshMs === undefined) return referenceOf(image)?.version === 'latest';
  return lastMs === undefined || remainingMs(lastMs, refreshMs, nowMs) === 0;
}

function withSource(
  task: TaskSpec,
  imageSource?: ImageSource,
  imagePlatforms?: string[],
  imageDigest?: string,
): TaskSpec {
  return {
    container: { ...task.container, imageSource },
    placement: { ...task.placement, imagePlatforms },
    imageDigest,
  };
}

function withShipped(task: TaskSpec, shipped: ShippedImage[]): TaskSpec {
  const platforms = [...new Set(shipped.map(({ platform }) => platform))].sort();
  return withSource(task, { shipped }, platforms.length > 0 ? platforms : undefined);
}

/** Settles which image a task runs. Where nothing new can be learnt, what is deployed stands. */
export function pin(task: TaskSpec, before: TaskSpec | undefined, found: Found): Pinned {
  const { image, imageSource: { pullPolicy, shipped } = {} } = task.container;
  const shippedBefore = before?.container.imageSource?.shipped;
  if (shipped) return { task: withShipped(task, shipped.length > 0 ? shipped : (shippedBefore ?? [])) };
  // A pinned tag needs no policy on the node. Leaving it out keeps the task open to older agents.
  if (found && !(found instanceof Error)) return { task: withSource(task, undefined, found.platforms, found.digest) };
  const lead = found
    ? `the registry gave no digest for ${image} (${found.message})`
    : `${image} is not on this machine`;
  if (shippedBefore)
    return { task: withShipped(task, shippedBefore), warning: `${lead}, so the image that was sent earlier is kept` };
  if (pullPolicy === 'never') return { task: withSource(task, { pullPolicy }) };
  if (before?.imageDigest && (found || pullPolicy === 'missing')) {
    const kept = withSource(task, undefined, before.placement.imagePlatforms, before.imageDigest);
    return found ? { task: kept, warning: `${lead}, so the digest that is deployed is kept` } : { task: kept };
  }
  const source = pullPolicy === 'always' && !image.includes('@') ? { pullPolicy } : undefined;
  if (!found) return { task: withSource(task, source, task.placement.imagePlatforms, task.imageDigest) };
  const warning = `${lead}, so its tag is not pinned, and no node is filtered by platform`;
  return { task: withSource(task, source), warning };
}
