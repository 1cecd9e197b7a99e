// Checks an uploaded image, and writes the archive that nodes load. An upload can set any tag on the engine that loads
// it, and may hold another image than its sender says, so none is passed on to nodes as it came.

import type { FileHandle } from 'node:fs/promises';
import { Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { z } from 'zod';
import { Digest, ImageVolumes, shippedTag } from '../../../shared/model/image.ts';
import {
  blobName,
  DamagedImage,
  digestInName,
  type ImageOutline,
  MANIFEST,
} from '../../../shared/model/image-archive.ts';
import { digestOf } from '../../../shared/util/digest.ts';

const OCI = 'application/vnd.oci.image';
const READ_BYTES = 1024 ** 2;

const Manifest = z.tuple([z.object({ Config: z.string(), Layers: z.array(z.string()).nullable() })]);
const Config = z.object({ rootfs: z.object({ diff_ids: z.array(z.string()).nullish() }) });

/** An image as the manager stores it: its configuration in base64, and the digests of its layers as they were saved. */
export const StoredImage = z.object({ config: z.base64(), layers: z.array(Digest) });
export type StoredImage = z.infer<typeof StoredImage>;

/** A layer's compressed bytes, and their digest. */
export interface OpenLayer {
  blob: string;
  size: number;
  file: FileHandle;
}

function parse<T>(schema: z.ZodType<T>, text: Buffer | undefined, what: string): T {
  try {
    return schema.parse(JSON.parse(String(text)));
  } catch {
    throw new DamagedImage(`its ${what} is missing or can't be read`);
  }
}

/** The digests of an image's layers when they are not compressed. Docker knows layers by these. */
export function diffIdsOf({ config }: Pick<StoredImage, 'config'>): string[] {
  return parse(Config, Buffer.from(config, 'base64'), 'configuration').rootfs.diff_ids ?? [];
}

export function volumesOf({ config }: StoredImage): string[] {
  return parse(ImageVolumes, Buffer.from(config, 'base64'), 'configuration');
}

/**
 * The digests that an index or a manifest refers to, directly or not. A blob that doesn't match its digest is not
 * followed.
 */
function digestsUnder(id: string, { texts }: ImageOutline): Set<string> {
  const digests = new Set([id]);
  for (const digest of digests) {
    const text = texts.get(blobName(digest));
    if (!text || digestOf(text) !== digest) continue;
    for (const [, found = ''] of String(text).matchAll(/"digest":\s*"(sha256:[0-9a-f]{64})"/g)) digests.add(found);
  }
  return digests;
}

/** Throws unless the outline is of the image `id`, and every layer of it is stored. */
export function checkImage(id: string, outline: ImageOutline, isStored: (layer: string) => boolean): StoredImage {
  const { texts, layers: sent, links } = outline;
  const [{ Config: configName, Layers }] = parse(Manifest, texts.get(MANIFEST), 'manifest of one image');
  const text = texts.get(configName) ?? Buffer.alloc(0);
  const config = text.toString('base64');
  const diffIds = diffIdsOf({ config });
  // An engine with containerd's store names an image after its manifest, and keeps layers compressed.
  const under = digestsUnder(id, outline);
  if (!under.has(digestOf(text))) throw new DamagedImage('it is another image than its id says');
  const names = (Layers ?? []).map((name) => links.get(name) ?? name);
  const layers = names.map((name) => sent.get(name) ?? digestInName(name) ?? '');
  const isWhole = (layer: string, index: number): boolean =>
    isStored(layer) && (layer === diffIds[index] || under.has(layer));
  if (layers.length !== diffIds.length || !layers.every(isWhole))
    throw new DamagedImage('a layer is missing or has changed');
  return { config, layers };
}

/**
 * The JSON files of an archive that sets no tag but Berth's. Docker's classic store reads `manifest.json`. The
 * containerd store reads the OCI layout, which alone lets an archive leave layers out.
 */
function textsOf(id: string, config: Buffer, layers: OpenLayer[]): [name: string, text: Buffer | string][] {
  const describe = (type: string, text: Buffer | string): object => ({
    mediaType: `${OCI}.${type}`,
    digest: digestOf(text),
    size: Buffer.byteLength(text),
  });
  const manifest = JSON.stringify({
    schemaVersion: 2,
    mediaType: `${OCI}.manifest.v1+json`,
    config: describe('config.v1+json', config),
    layers: layers.map(({ blob, size }) => ({ mediaType: `${OCI}.layer.v1.tar+gzip`, digest: blob, size })),
  });
  const annotations = { 'io.containerd.image.name': shippedTag(id) };
  const index = { schemaVersion: 2, manifests: [{ ...describe('manifest.v1+json', manifest), annotations }] };
  const [Config, Layers] = [blobName(digestOf(config)), layers.map(({ blob }) => blobName(blob))];
  return [
    [Config, config],
    [blobName(digestOf(manifest)), manifest],
    ['oci-layout', JSON.stringify({ imageLayoutVersion: '1.0.0' })],
    ['index.json', JSON.stringify(index)],
    [MANIFEST, JSON.stringify([{ Config, RepoTags: [shippedTag(id)], Layers }])],
  ];
}

/** An archive for `docker load`, without the first `skip` layers. It closes the layers' files when it ends. */
export async function archiveOf(id: string, image: StoredImage, layers: OpenLayer[], skip: number): Promise<Readable> {
  const pack = (await import('tar-stream')).pack();
  const mtime = new Date(0);
  const fill = async (): Promise<void> => {
    for (const { blob, size, file } of new Map(layers.slice(skip).map((each) => [each.blob, each])).values()) {
      const bytes = file.createReadStream({ autoClose: false, highWaterMark: READ_BYTES });
      await pipeline(bytes, pack.entry({ name: blobName(blob), size, mtime }));
    }
    for (const [name, text] of textsOf(id, Buffer.from(image.config, 'base64'), layers))
      pack.entry({ name, mtime }, text);
    pack.finalize();
  };
  fill().catch((error: Error) => pack.destroy(error));
  return Readable.from(pack, { objectMode: false }).once('close', () => {
    pack.destroy();
    for (const { file } of layers) file.close().catch(() => undefined);
  });
}
