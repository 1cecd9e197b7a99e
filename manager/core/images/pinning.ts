import type { ImageSource } from '../../../shared/model/image.ts';
import type { TaskSpec } from '../../../shared/model/spec.ts';
import { sameContent } from '../../../shared/util/canonical.ts';
import type { BuildSource, PinnedImage } from '../state/images.ts';
import { remainingMs } from '../state/queries.ts';

// Which image a deploy gives a service. The rule: a service keeps its image until its `image` changes or a pull is due.

/** What a registry said of a tag. Nothing: it was not asked. */
export type Found = { digest: string; platforms: string[] } | Error | undefined;

/** The image that a service already runs, or ran before this deploy. */
export interface Current {
  /** Left out: it has run, and no node can say on which image. Each node then uses its own copy of the tag. */
  pinned?: PinnedImage | undefined;
  /** The deployed spec's, while it is not pinned. */
  source?: ImageSource | undefined;
  /** The node that it is taken over from. */
  node?: string;
}

export interface Pinned {
  task: TaskSpec;
  warning?: string | undefined;
}

const PULL = '"berth deploy --pull" moves to it';

export function pinnedImageOf({ imageDigest, container, placement }: TaskSpec): PinnedImage | undefined {
  const { shipped } = container.imageSource ?? {};
  if (shipped) return shipped.length > 0 ? { shipped } : undefined;
  return imageDigest ? { digest: imageDigest, platforms: placement.imagePlatforms } : undefined;
}

export function idsOf(image: PinnedImage): string[] {
  return image.shipped ? image.shipped.map(({ id }) => id) : [image.digest];
}

/**
 * Whether a build that the CLI has sent is an update: its source was edited, or may have been. A service that is taken over
 * from Compose has no recorded source, and starts on the image that it ran there.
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

export function wantsLookUp({ container: { imageSource } }: TaskSpec): boolean {
  return imageSource?.pullPolicy !== 'never' && (!imageSource?.shipped || imageSource.localId !== undefined);
}

/** Whether `pull_policy` has this deploy move the service to what its tag now stands for. `lastMs` is the last pull. */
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

/** Of the policies, only `never` is left for a node to act on. Leaving the others out keeps the task open to older agents. */
export function withImage(task: TaskSpec, image: PinnedImage): TaskSpec {
  const { shipped } = image;
  if (shipped) {
    const platforms = [...new Set(shipped.map(({ platform }) => platform))].sort();
    return withSource(task, { shipped }, platforms.length > 0 ? platforms : undefined);
  }
  const { pullPolicy } = task.container.imageSource ?? {};
  return withSource(task, pullPolicy === 'never' ? { pullPolicy } : undefined, image.platforms, image.digest);
}

function unpinned(task: TaskSpec): TaskSpec {
  const { image, imageSource: { pullPolicy } = {} } = task.container;
  const isForNode = pullPolicy === 'never' || (pullPolicy === 'always' && !image.includes('@'));
  return withSource(task, isForNode ? { pullPolicy } : undefined);
}

function noDigest(image: string, error: Error): string {
  return `the registry gave no digest for ${image} (${error.message})`;
}

/** What a user should know when a service stays on an image that its tag may no longer stand for. */
function noticeOf(service: string, task: TaskSpec, { pinned, node }: Current, found: Found): string | undefined {
  const { image, imageSource: { shipped, localId } = {} } = task.container;
  if (!pinned) {
    const cause = 'its replicas run different images, or their node is away or has an agent older than 0.7.0';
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

function keep(service: string, task: TaskSpec, current: Current, found: Found): Pinned {
  const { pinned, source } = current;
  const warning = noticeOf(service, task, current, found);
  if (!pinned) return { task: source?.repin ? withSource(task, source) : unpinned(task), warning };
  const isConfirmed = found && !(found instanceof Error) && found.digest === pinned.digest;
  return { task: withImage(task, isConfirmed ? found : pinned), warning };
}

/** What the tag stands for now, if the CLI's machine or the registry has said. */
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

/** A pull is due, and nobody has said what the tag stands for. If the registry wasn't even asked, the nodes find out. */
function unresolvedPull(service: string, task: TaskSpec, current: Current, found: Found): Pinned {
  const { image, imageSource: { pullPolicy } = {} } = task.container;
  if (found || image.includes('@')) return keep(service, task, current, found);
  if (pullPolicy !== 'always')
    return { task: withSource(task, { pullPolicy: pullPolicy === 'never' ? 'never' : 'always', repin: true }) };
  return current.pinned?.shipped ? keep(service, task, current, found) : { task: unpinned(task) };
}

function firstUnpinned(task: TaskSpec, found: Found): Pinned {
  const plain = unpinned(task);
  if (!(found instanceof Error)) return { task: { ...plain, placement: task.placement } };
  const until = 'so its tag is not pinned until a node runs it, and no node is filtered by platform';
  return { task: plain, warning: `${noDigest(task.container.image, found)}, ${until}` };
}

/** Settles which image a service's tasks run. `pulls`: `--pull`, the policy or a new build asks for what the tag now stands for. */
export function pin(
  service: string,
  task: TaskSpec,
  current: Current | undefined,
  found: Found,
  pulls: boolean,
): Pinned {
  // The CLI has not built it, and asks for the build that is deployed.
  if (task.container.imageSource?.shipped?.length === 0)
    return { task: withImage(task, { shipped: current?.pinned?.shipped ?? [] }) };
  // A client of the API may name the digest itself.
  if (!found && task.imageDigest && !task.container.imageSource?.shipped)
    return { task: withImage(task, { digest: task.imageDigest, platforms: task.placement.imagePlatforms }) };
  if (current && !pulls) return keep(service, task, current, found);
  return latest(task, found) ?? (current ? unresolvedPull(service, task, current, found) : firstUnpinned(task, found));
}
