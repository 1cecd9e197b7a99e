import { z } from 'zod';
import { ImageId, ShippedImage } from '../model/image.ts';
import { DIGEST } from '../model/image-reference.ts';
import { Assignment } from '../model/task.ts';
import { callsOf } from './call.ts';
import { SINCE } from './gates.ts';

// What managers ask of agents about the images on their engines.

export const MAX_LISTED = 20;
export const MAX_PRE_PULLED = 200;

const NodeImage = ShippedImage.extend({
  /**
   * The image's digests in the repository that was asked about. Docker's containerd store lists one for a local build
   * too.
   */
  digests: z.array(z.string().regex(DIGEST)).max(MAX_LISTED),
});

const ServiceQuery = z.object({
  /** The service's name in the Compose file. */
  name: z.string(),
  image: z.string(),
  /** The named volumes and the paths that the service writes to. */
  data: z.array(z.string()),
});

const PreviousImages = z.object({
  /** The container that ran the service's `image` before Berth did: a running one, or else the newest. */
  container: z.object({ image: NodeImage, isRunning: z.boolean(), createdAtMs: z.number() }).optional(),
  /** What the tag stands for on this engine. */
  tagged: NodeImage.optional(),
  /**
   * The repository's untagged images, on a node where Swarm created one of the service's volumes. Swarm pulls by
   * digest, which sets no tag.
   */
  untagged: z.array(NodeImage).max(MAX_LISTED),
});

const call = callsOf('images', SINCE.nodeImages);

/** Finds the image that each service ran under Compose or Swarm. The answers are in the order of the services. */
export const FIND_PREVIOUS_IMAGES = call(
  'previous',
  z.object({ stack: z.string(), services: z.array(ServiceQuery) }),
  z.array(PreviousImages),
);

/** Inspects the image of `containerId` if that is given, and otherwise the image with this name or id. */
export const INSPECT_IMAGE = call(
  'inspect',
  z.object({ image: z.string(), containerId: z.string().optional() }),
  z.object({ found: NodeImage.optional() }),
);

/** Has the agent upload an image to the manager's image store. The agent answers once the image is stored. */
export const UPLOAD_IMAGE = call('upload', z.object({ id: ImageId }), z.object({}));

/** Replaces the images that the agent pulls in the background, as far as they fit. The most important comes first. */
export const PRE_PULL = callsOf('images', SINCE.prePull)(
  'pre-pull',
  z.object({ tasks: z.array(Assignment) }),
  z.object({}),
);

export type NodeImage = z.infer<typeof NodeImage>;
export type ServiceQuery = z.infer<typeof ServiceQuery>;
export type PreviousImages = z.infer<typeof PreviousImages>;
