import { z } from 'zod';
import { ImageId, ShippedImage } from '../model/image.ts';
import { DIGEST } from '../model/image-reference.ts';
import type { Call } from './call.ts';

// What managers ask of agents about the images on their engines.

export const NODE_IMAGES_SINCE = '0.7.0';
export const MAX_LISTED = 20;

const NodeImage = ShippedImage.extend({
  /** Its digests in the repository that was asked about. Docker's containerd store lists one for a local build too. */
  digests: z.array(z.string().regex(DIGEST)).max(MAX_LISTED),
});

const ServiceQuery = z.object({
  /** As in the file. */
  name: z.string(),
  image: z.string(),
  /** The named volumes and the paths that it writes to. */
  data: z.array(z.string()),
});

const PreviousImages = z.object({
  /** The container that ran the service's `image` before Berth did: a running one, or else the newest. */
  container: z.object({ image: NodeImage, isRunning: z.boolean(), createdAtMs: z.number() }).optional(),
  /** What the tag stands for on this engine. */
  tagged: NodeImage.optional(),
  /** Swarm pulls by digest, which sets no tag. Where it made one of the service's volumes: the repository's untagged images. */
  untagged: z.array(NodeImage).max(MAX_LISTED),
});

function call<Params, Result>(
  name: string,
  params: z.ZodType<Params>,
  result: z.ZodType<Result>,
): Call<Params, Result> {
  return { name: `images.${name}`, since: NODE_IMAGES_SINCE, params, result };
}

/** One answer for each service, in order. */
export const FIND_PREVIOUS_IMAGES = call(
  'previous',
  z.object({ stack: z.string(), services: z.array(ServiceQuery) }),
  z.array(PreviousImages),
);

/** The image of a container, or else the one that has this name or id. */
export const INSPECT_IMAGE = call(
  'inspect',
  z.object({ image: z.string(), containerId: z.string().optional() }),
  z.object({ found: NodeImage.optional() }),
);

/** Answered once the manager has stored the image. */
export const UPLOAD_IMAGE = call('upload', z.object({ id: ImageId }), z.object({}));

export type NodeImage = z.infer<typeof NodeImage>;
export type ServiceQuery = z.infer<typeof ServiceQuery>;
export type PreviousImages = z.infer<typeof PreviousImages>;
