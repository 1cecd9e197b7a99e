// Reads an image's digest, platforms and volumes from its OCI or Docker manifest.

import { z } from 'zod';
import { ImageVolumes } from '../../../shared/model/image.ts';
import { DIGEST } from '../../../shared/model/image-reference.ts';
import { formatPlatform, normalPlatform } from '../../../shared/model/platform.ts';
import { digestOf } from '../../../shared/util/digest.ts';
import { type Repository, readJson } from './repository.ts';

export interface ImageFacts {
  /** The digest of what the reference names, which is the index if there is one. */
  digest: string;
  /** `OS/ARCH[/VARIANT]`, sorted. Never empty. */
  platforms: string[];
}

const MAX_INDEX_ENTRIES = 1000;

const Word = z
  .string()
  .regex(/^[\w.-]{0,32}$/)
  .optional();
const Built = z.object({ os: Word, architecture: Word, variant: Word });

const Entry = z.object({
  digest: z.string().regex(DIGEST).optional().catch(undefined),
  platform: Built.nullish(),
  artifactType: z.string().optional(),
  annotations: z.record(z.string(), z.string()).nullish(),
});

const Manifest = z.object({
  manifests: z.array(Entry).max(MAX_INDEX_ENTRIES).optional(),
  config: z.object({ digest: z.string().regex(DIGEST) }).optional(),
});

/** Tells images from the attestations and signatures that an index also lists. */
function isImage({ platform, artifactType, annotations }: z.infer<typeof Entry>): boolean {
  if (annotations?.['vnd.docker.reference.type'] === 'attestation-manifest') return false;
  return platform ? platform.os !== 'unknown' : artifactType === undefined;
}

/**
 * Throws for an image that names no platform. It may run anywhere, so a list that left it out would rule out too many
 * nodes.
 */
function nameOf(built: z.infer<typeof Built> | null | undefined): string {
  if (!built?.os || !built.architecture) throw new Error('the image does not say which platforms it is for');
  return formatPlatform(normalPlatform({ os: built.os, arch: built.architecture, variant: built.variant }));
}

/** Gives the platforms of a digest that has been read before. */
export type KnownPlatforms = (digest: string) => string[] | undefined;

async function readManifest(repository: Repository, version: string): Promise<ImageFacts> {
  const body = await repository.read('manifests', version);
  const { manifests, config } = readJson(Manifest, body, 'manifest');
  const built = config
    ? [readJson(Built, await repository.read('blobs', config.digest), 'image configuration')]
    : (manifests ?? []).filter(isImage).map(({ platform }) => platform);
  if (built.length === 0) throw new Error('its manifest lists no image');
  return { digest: DIGEST.test(version) ? version : digestOf(body), platforms: [...new Set(built.map(nameOf))].sort() };
}

/**
 * Fetches the manifest only for a digest that is not known. Docker Hub counts each GET of one against the pull quota,
 * which the nodes share.
 */
export async function readImage(repository: Repository, version: string, known?: KnownPlatforms): Promise<ImageFacts> {
  const digest = await repository.resolve(version);
  const platforms = digest && known?.(digest);
  return platforms ? { digest, platforms } : readManifest(repository, digest ?? version);
}

/** The paths that an image declares as `VOLUME`. Of an index, only the first image is read: each costs a pull. */
export async function readVolumes(repository: Repository, version: string): Promise<string[]> {
  const read = async (which: string): Promise<z.infer<typeof Manifest>> =>
    readJson(Manifest, await repository.read('manifests', which), 'manifest');
  const manifest = await read(version);
  const first = manifest.manifests?.find(isImage)?.digest;
  const { config } = first ? await read(first) : manifest;
  if (!config) throw new Error('its manifest lists no image');
  return readJson(ImageVolumes, await repository.read('blobs', config.digest), 'image configuration');
}
