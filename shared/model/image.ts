import { z } from 'zod';
import { DurationMs, StackName } from './values.ts';

export const MAX_IMAGE_BYTES = 32 * 1024 ** 3;
export const MAX_SHIPPED_PLATFORMS = 16;

export const SHA256_DIGEST = /^sha256:[0-9a-f]{64}$/;

export const hexOf = (digest: string): string => digest.replace('sha256:', '');

/** An image's id on the engine that built or exported it. */
export const ImageId = z.string().regex(SHA256_DIGEST, 'an image id is "sha256:" and 64 hex digits');

export const Digest = z.string().regex(SHA256_DIGEST, 'a digest is "sha256:" and 64 hex digits');

/** An image that the CLI uploaded to the manager, from which nodes fetch it without a registry. */
export const ShippedImage = z.object({
  id: ImageId,
  platform: z.string().regex(/^[\w.-]{1,32}(\/[\w.-]{1,32}){1,2}$/),
});

/** How a node gets the image. Left out: the node pulls the image if it lacks it. */
export const ImageSource = z.object({
  /**
   * The manager handles `missing` itself, and `always` too if it can pin the tag. It doesn't store a policy that it
   * handled.
   */
  pullPolicy: z.enum(['always', 'never', 'missing']).optional(),
  /** With `missing`: how old the last look-up must be for a deploy to ask the registry again. */
  refreshMs: DurationMs.optional(),
  /** The shipped images, one for each platform. An empty list in a deploy keeps those that the service has. */
  shipped: z.array(ShippedImage).max(MAX_SHIPPED_PLATFORMS).optional(),
  /**
   * The id of the image with this tag on the CLI's machine, if it differs from the registry's. It marks `shipped` as a
   * local image rather than a build, which replaces a deployed image only on request. It is never stored.
   */
  localId: ImageId.optional(),
  /**
   * A hash of a build's source. A rebuild of the same source doesn't replace the deployed build. It is stored outside
   * the spec.
   */
  sourceHash: z.string().max(64).optional(),
  /**
   * Set by a manager that must pull but can't reach the registry. The nodes resolve the tag, and the manager pins their
   * result.
   */
  repin: z.boolean().optional(),
});

const Credential = z.string().min(1).max(16_384);

export const RegistryLogin = z.object({
  username: Credential.optional(),
  password: Credential.optional(),
  /** An OAuth refresh token, in place of the password. */
  identityToken: Credential.optional(),
});

/**
 * The logins that a deploy sends with its services, by `HOST[:PORT]` as in an image's name. Docker Hub is `docker.io`.
 */
export const RegistryLogins = z.record(z.string().max(300), RegistryLogin);

/** The CLI asks the manager which of a stack's images a registry has, to know which ones to ship. */
export const ImageQuestion = z.object({
  stack: StackName,
  images: z.array(z.string().min(1).max(1000)).max(1000),
  logins: RegistryLogins.optional(),
});

export const ImageAnswer = z.object({
  image: z.string(),
  /**
   * - `found`: the registry has it, or can't be asked and had it at an earlier deploy.
   * - `absent`: it says that it has no such image.
   * - `unknown`: it can't be asked, or won't say.
   */
  status: z.enum(['found', 'absent', 'unknown']),
  digest: z.string().optional(),
  cause: z.string().optional(),
  /** Nodes that would lose the service if its image were shipped, because their agents are too old for that. */
  olderNodes: z.array(z.string()),
});

/** The name under which a node loads a shipped image. No registry can have it, and it is nobody else's tag. */
export function shippedTag(id: string): string {
  return `berth.invalid/shipped:${hexOf(id)}`;
}

export type ShippedImage = z.infer<typeof ShippedImage>;
export type ImageSource = z.infer<typeof ImageSource>;
export type RegistryLogin = z.infer<typeof RegistryLogin>;
export type RegistryLogins = z.infer<typeof RegistryLogins>;
export type ImageQuestion = z.infer<typeof ImageQuestion>;
export type ImageAnswer = z.infer<typeof ImageAnswer>;

/** Reads the paths of the `VOLUME`s from an image's configuration. */
export const ImageVolumes = z
  .object({ config: z.object({ Volumes: z.record(z.string(), z.unknown()).nullish() }).nullish() })
  .transform(({ config }) => Object.keys(config?.Volumes ?? {}));
