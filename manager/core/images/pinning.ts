// Decides which image a deploy gives a service. A service keeps its image until its `image` key changes or a pull is
// due.

import type { ImageSource } from '../../../shared/model/image.ts';
import type { TaskSpec } from '../../../shared/model/spec.ts';
import { SINCE } from '../../../shared/protocol/gates.ts';
import { sameContent } from '../../../shared/util/canonical.ts';
import type { BuildSource, PinnedImage } from '../state/images.ts';
import { remainingMs } from '../state/queries.ts';
import type { Spec } from '../state/records.ts';

/** What a registry answered for a tag. Undefined if it was not asked. */
export type Found = { digest: string; platforms: string[] } | Error | undefined;

/** The image that a service already runs, or ran before this deploy. */
export interface Current {
  /**
   * Undefined if the service has run and no node can say on which image. Each node then uses its own copy of the tag.
   */
  pinned?: PinnedImage | undefined;
  /** The deployed spec's image source, while its image is not pinned. */
  source?: ImageSource | undefined;
  /** The node whose image is taken over, as from a Compose container. */
  node?: string;
}

/** A task spec with its image decided. */
export interface Pinned {
  task: TaskSpec;
  warning?: string | undefined;
}

const PULL = '"berth deploy --pull" moves to it';

/** The exact image that a spec is pinned to: a registry digest, or images shipped from the CLI's machine. */
export function pinnedImageOf({ imageDigest, container, placement }: TaskSpec): PinnedImage | undefined {
  const { shipped } = container.imageSource ?? {};
  if (shipped) return shipped.length > 0 ? { shipped } : undefined;
  return imageDigest ? { digest: imageDigest, platforms: placement.imagePlatforms } : undefined;
}

/** The reference that an agent gives its engine, with the pinned digest added. */
export function imageReferenceOf({ imageDigest, container: { image } }: Spec): string {
  return imageDigest && !image.includes('@') ? `${image}@${imageDigest}` : image;
}

export function idsOf(image: PinnedImage): string[] {
  return image.shipped ? image.shipped.map(({ id }) => id) : [image.digest];
}

/**
 * Whether a build that the CLI has sent should update the service, because its source was edited or may have been. A
 * service that is taken over from Compose has no recorded source, and starts on the image that it ran there.
 */
export function isNewBuild(
  { container: { imageSource } }: TaskSpec,
  current: Current | undefined,
  last: BuildSource | undefined,
): boolean {
  if (!imageSource?.shipped?.length || imageSource.localId) return false;
  const ids = current?.pinned && idsOf(current.pinned);
  if (!imageSource.sourceHash || ids?.every((id) => imageSource.shipped?.some((built) => built.id === id))) return true;
  return last ? last.sourceHash !== imageSource.sourceHash || !sameContent(last.ids, ids) : current?.node === undefined;
}

/** Whether a deploy should ask the registry about this image. */
export function wantsLookUp({ container: { imageSource } }: TaskSpec): boolean {
  return imageSource?.pullPolicy !== 'never' && (!imageSource?.shipped || imageSource.localId !== undefined);
}

/**
 * Whether `pull_policy` makes this deploy move the service to the tag's current image. `lastMs` is the time of the last
 * pull.
 */
export function isPullDue({ container: { imageSource } }: TaskSpec, lastMs: number, nowMs: number): boolean {
  const { pullPolicy, refreshMs } = imageSource ?? {};
  return pullPolicy === 'always' || (refreshMs !== undefined && remainingMs(lastMs, refreshMs, nowMs) === 0);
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

/**
 * Pins a spec to an image. Only `pull_policy: never` still matters to a node; dropping the other policies lets older
 * agents run the task.
 */
export function withImage(task: TaskSpec, image: PinnedImage): TaskSpec {
  const { shipped } = image;
  if (shipped) {
    const platforms = [...new Set(shipped.map(({ platform }) => platform))].sort();
    return withSource(task, { shipped }, platforms.length > 0 ? platforms : undefined);
  }
  const { pullPolicy } = task.container.imageSource ?? {};
  return withSource(task, pullPolicy === 'never' ? { pullPolicy } : undefined, image.platforms, image.digest);
}

/** Leaves the tag for each node to resolve. */
function unpinned(task: TaskSpec): TaskSpec {
  const { image, imageSource: { pullPolicy } = {} } = task.container;
  const isForNode = pullPolicy === 'never' || (pullPolicy === 'always' && !image.includes('@'));
  return withSource(task, isForNode ? { pullPolicy } : undefined);
}

function noDigest(image: string, error: Error): string {
  return `the registry gave no digest for ${image} (${error.message})`;
}

/** The warning for a service that stays on an image which its tag may no longer point to. */
function staleImageWarning(
  service: string,
  task: TaskSpec,
  { pinned, node }: Current,
  found: Found,
): string | undefined {
  const { image, imageSource: { shipped, localId } = {} } = task.container;
  if (!pinned) {
    const cause = `its replicas run different images, or their node is away or has an agent older than ${SINCE.nodeImages}`;
    const way = `there may be a newer one, and ${PULL}`;
    return found && !(found instanceof Error)
      ? `${service} keeps its node's copy of ${image}, which can't be pinned yet (${cause}); ${way}`
      : undefined;
  }
  const keeps = node ? `${service} starts on the image that it ran on ${node}` : `${service} keeps its image`;
  const isKept = (id = ''): boolean => idsOf(pinned).includes(id);
  if (shipped && !localId)
    return `${keeps}; ${image} now builds differently, as after a change of its base image, and ${PULL}`;
  if (shipped)
    return isKept(localId) ? undefined : `${keeps}; this machine has a different, perhaps newer ${image}, and ${PULL}`;
  if (found instanceof Error) {
    const what = pinned.shipped ? 'the image that was sent earlier' : 'the digest that is deployed';
    return node ? `${noDigest(image, found)}; ${keeps}` : `${noDigest(image, found)}, so ${what} is kept`;
  }
  if (!found || isKept(found.digest)) return undefined;
  return `${keeps}; the registry has a ${pinned.shipped ? 'different, perhaps ' : ''}newer ${image}, and ${PULL}`;
}

/** Keeps the service on the image that it has. */
function keep(service: string, task: TaskSpec, current: Current, found: Found): Pinned {
  const { pinned, source } = current;
  const warning = staleImageWarning(service, task, current, found);
  if (!pinned) return { task: source?.repin ? withSource(task, source) : unpinned(task), warning };
  const isConfirmed = found && !(found instanceof Error) && found.digest === pinned.digest;
  return { task: withImage(task, isConfirmed ? found : pinned), warning };
}

/** Pins the tag's current image, if the CLI's machine or the registry has supplied one. */
function latest(task: TaskSpec, found: Found): Pinned | undefined {
  const { image, imageSource: { pullPolicy, shipped, localId } = {} } = task.container;
  if (shipped?.length) {
    const cause = found instanceof Error ? ` (${found.message})` : '';
    const warning = `the nodes get ${image} from this machine's engine, and not from a registry${cause}`;
    return { task: withImage(task, { shipped }), warning: localId && pullPolicy !== 'never' ? warning : undefined };
  }
  if (!found || found instanceof Error) return undefined;
  const way = 'push it, or set "pull_policy: never", and deploy with --pull';
  const warning = localId && `the nodes run the registry's ${image}, and not this machine's; ${way}`;
  return { task: withImage(task, found), warning };
}

/**
 * A pull is due, but the tag's current image is unknown. If the registry failed, the service keeps its image. If it was
 * not asked, the nodes pull.
 */
function unresolvedPull(service: string, task: TaskSpec, current: Current, found: Found): Pinned {
  const { image, imageSource: { pullPolicy } = {} } = task.container;
  if (found || image.includes('@')) return keep(service, task, current, found);
  if (pullPolicy !== 'always')
    return { task: withSource(task, { pullPolicy: pullPolicy === 'never' ? 'never' : 'always', repin: true }) };
  return current.pinned?.shipped ? keep(service, task, current, found) : { task: unpinned(task) };
}

/** A new service whose tag could not be resolved. It is pinned later, once a node has run it. */
function firstUnpinned(task: TaskSpec, found: Found): Pinned {
  const plain = unpinned(task);
  if (!(found instanceof Error)) return { task: { ...plain, placement: task.placement } };
  const until = 'so its tag is not pinned until a node runs it, and no node is filtered by platform';
  return { task: plain, warning: `${noDigest(task.container.image, found)}, ${until}` };
}

/**
 * Decides which image a service's tasks run. `pulls` is true if `--pull`, the pull policy or a new build asks for the
 * tag's current image.
 */
export function pin(
  service: string,
  task: TaskSpec,
  current: Current | undefined,
  found: Found,
  pulls: boolean,
): Pinned {
  // An empty list means that the CLI skipped the build, and asks to keep the one that is deployed.
  if (task.container.imageSource?.shipped?.length === 0)
    return { task: withImage(task, { shipped: current?.pinned?.shipped ?? [] }) };
  // An API client may give the digest itself.
  if (!found && task.imageDigest && !task.container.imageSource?.shipped)
    return { task: withImage(task, { digest: task.imageDigest, platforms: task.placement.imagePlatforms }) };
  if (current && !pulls) return keep(service, task, current, found);
  return latest(task, found) ?? (current ? unresolvedPull(service, task, current, found) : firstUnpinned(task, found));
}
