// Finds the image that a service ran before this deploy: under Compose or Swarm, before `berth rm`, or under another
// name. The service starts on that image, since a newer one could migrate or damage its data.

import { fullName } from '../../../shared/model/image-reference.ts';
import type { TaskSpec } from '../../../shared/model/spec.ts';
import { isSystemPath } from '../../../shared/model/storage.ts';
import type { NodeImage, PreviousImages } from '../../../shared/protocol/images.ts';
import { Refusal } from '../../../shared/util/errors.ts';
import type { LastImage, PinnedImage } from '../state/images.ts';
import type { State } from '../state/state.ts';
import { pinnedImageOf } from './pinning.ts';

/** What one node knows about a service's earlier image. */
export interface NodeReport {
  node: string;
  /** Whose data the node has: the service's own, or only that of other services in its stack. */
  holds?: 'service' | 'stack' | undefined;
  /** Undefined if the node is away, or its agent is too old to say. */
  images?: PreviousImages | undefined;
}

/** An image that a service of this cluster runs or ran. */
export type Known = Pick<LastImage, 'service' | 'pinned' | 'data'> & { stack?: string; removedAtMs?: number };

/**
 * The earlier image: one that this cluster pinned, or one that a node has. With neither, the service has data but its
 * image is unknown, and its node is to run its own copy of the tag.
 */
export type Previous = { pinned?: PinnedImage; onNode?: { node: string; image: NodeImage } };

/** The named volumes and the paths that a service writes to. */
export function writtenBy({ container: { mounts = [] } }: TaskSpec): string[] {
  return mounts.flatMap((mount) =>
    (mount.type === 'volume' || mount.type === 'bind') && mount.source && !mount.readOnly && !isSystemPath(mount.source)
      ? [mount.source]
      : [],
  );
}

/**
 * For each of these images, by full name, the services that run or ran it. Deployed ones come first, then the most
 * recently removed.
 */
export function knownImages(state: State, images: string[]): Map<string, Known[]> {
  const known = new Map(images.map((image): [string, Known[]] => [fullName(image), []]));
  if (known.size === 0) return known;
  for (const { name, stack, spec } of state.services.values()) {
    const pinned = pinnedImageOf(spec);
    if (pinned)
      known.get(fullName(spec.container.image))?.push({ service: name, stack, pinned, data: writtenBy(spec) });
  }
  for (const last of [...state.images.last.values()].sort((a, b) => b.removedAtMs - a.removedAtMs))
    known.get(fullName(last.image))?.push(last);
  return known;
}

/**
 * The image that a node with the service's data, but none of its containers, probably ran it on. Swarm pulls by digest
 * and leaves images untagged, so there may be several. This refuses to guess between them.
 */
function imageLeftOn(
  service: string,
  image: string,
  { node, images }: NodeReport,
  digest?: string,
): NodeImage | undefined {
  const { tagged, untagged = [] } = images ?? {};
  if (untagged.length === 0) return tagged;
  const candidates = tagged ? [tagged, ...untagged] : untagged;
  const only =
    candidates.length === 1 ? candidates[0] : candidates.find(({ digests }) => digests.includes(digest ?? ''));
  if (only) return only;
  const names = candidates.map(({ id, digests }) => digests[0] ?? id).join(', ');
  throw new Refusal(
    'conflict',
    `Swarm ran ${service} on one of these images on ${node}, and another could damage its data: ${names}; ` +
      `write "image: ${image}@DIGEST", or deploy with --pull to take the newest`,
  );
}

/**
 * Takes the first of these that exists:
 * 1. the image of the service's container on a node;
 * 2. the image that this cluster last ran for the service, or on its data;
 * 3. the tag on the node that has the data;
 * 4. the image of the same name elsewhere in the stack.
 *
 * `digest` is what the registry has for the tag now.
 */
export function previousImage(
  { stack, service, task }: { stack: string; service: string; task: TaskSpec },
  known: Known[],
  reports: NodeReport[],
  digest?: string,
): Previous | undefined {
  const data = writtenBy(task);
  const own =
    known.find((each) => each.service === service) ?? known.find((each) => each.data.some((one) => data.includes(one)));
  const [container] = reports
    .flatMap(({ node, images }) => (images?.container ? [{ node, ...images.container }] : []))
    .sort((a, b) => Number(b.isRunning) - Number(a.isRunning) || b.createdAtMs - a.createdAtMs);
  // Ignore a container that is older than what Berth has run since.
  if (container && (!own || container.createdAtMs > (own.removedAtMs ?? Infinity))) return { onNode: container };
  if (own) return { pinned: own.pinned };

  const scope = reports.some(({ holds }) => holds === 'service') ? 'service' : 'stack';
  const holders = reports.filter(({ holds }) => holds === scope);
  const left = holders.flatMap((report) => {
    const image = imageLeftOn(service, task.container.image, report, digest);
    return image ? [{ node: report.node, image }] : [];
  });
  const sibling = known.find((each) => each.stack === stack);
  if (sibling && scope === 'stack') return { pinned: sibling.pinned };
  if (holders.some(({ images }) => !images) || new Set(left.map(({ image }) => image.id)).size > 1) return {};
  return left[0] ? { onNode: left[0] } : sibling && { pinned: sibling.pinned };
}
