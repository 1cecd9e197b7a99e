// The files of the image store. An image is `ID.json`, and each of its layers is `DIGEST.BLOB.layer`, which images share.
// DIGEST is of the layer as `docker save` wrote it, and BLOB of the compressed file. An image may also be a whole
// archive, `ID.tar`: a restore from a snapshot writes those, as managers before 0.12.0 did.

import { randomUUID } from 'node:crypto';
import { createReadStream, createWriteStream } from 'node:fs';
import { mkdir, open, readdir, rename, rm } from 'node:fs/promises';
import { join } from 'node:path';
import type { Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { createGunzip } from 'node:zlib';
import { hexOf, MAX_IMAGE_BYTES } from '../../../shared/model/image.ts';
import { compressed, Digester, ZLIB_CHUNK_BYTES } from '../../../shared/model/image-archive.ts';
import { IMAGE_DRAFT, IMAGE_FILE, LAYER_FILE } from '../../../shared/util/data-dir.ts';
import { InputError } from '../../../shared/util/errors.ts';
import { hasCode, readFileIfThere, writePrivateFile } from '../../../shared/util/fs.ts';
import { archiveOf, type OpenLayer, StoredImage } from './archive.ts';

/** Where an image's whole archive goes, given the manager's folder. */
export function imagePathOf(folder: string, id: string): string {
  return join(folder, 'images', `${hexOf(id)}.tar`);
}

/** The digest of a gzip file's content. Undefined if it is no such file, or unpacks to more than an image may have. */
async function digestWithin(path: string): Promise<string | undefined> {
  const content = new Digester();
  const drain = async (bytes: AsyncIterable<Buffer>): Promise<string | undefined> => {
    let size = 0;
    for await (const { length } of content.pass(bytes)) {
      size += length;
      if (size > MAX_IMAGE_BYTES) return undefined;
    }
    return content.digest;
  };
  const file = createReadStream(path, { highWaterMark: ZLIB_CHUNK_BYTES });
  return pipeline(file, createGunzip({ chunkSize: ZLIB_CHUNK_BYTES }), drain).catch(() => undefined);
}

/** It remembers nothing, because files may be lost, or put back from a backup, while the manager runs. */
export class ImageFolder {
  readonly path: string;
  private readonly managerFolder: string;

  constructor(managerFolder: string) {
    this.managerFolder = managerFolder;
    this.path = join(managerFolder, 'images');
  }

  async create(): Promise<void> {
    await mkdir(this.path, { recursive: true, mode: 0o700 });
  }

  async removeDrafts(): Promise<void> {
    for (const name of await this.names()) if (IMAGE_DRAFT.test(name)) await rm(join(this.path, name));
  }

  /** The ids of the images that have a file, whether or not their layers are there. */
  async ids(): Promise<string[]> {
    return (await this.names()).flatMap((name) => IMAGE_FILE.exec(name)?.[1] ?? []).map((hex) => `sha256:${hex}`);
  }

  /** The digest of each layer's file, by the layer's own digest. */
  async layers(): Promise<Map<string, string>> {
    const found = (await this.names()).flatMap((name): [string, string][] => {
      const [, digest, blob] = LAYER_FILE.exec(name) ?? [];
      return digest ? [[`sha256:${digest}`, `sha256:${blob}`]] : [];
    });
    return new Map(found);
  }

  /** Those of these images that nodes could load. */
  async whole(ids: string[]): Promise<string[]> {
    const [names, layers] = [new Set(await this.names()), await this.layers()];
    const found: string[] = [];
    for (const id of ids)
      if (names.has(`${hexOf(id)}.tar`) || (await this.image(id))?.layers.every((layer) => layers.has(layer)))
        found.push(id);
    return found;
  }

  /** Undefined also for a damaged file, so that the next deploy sends the image again. */
  async image(id: string): Promise<StoredImage | undefined> {
    const text = await readFileIfThere(this.imagePath(id));
    try {
      return StoredImage.parse(JSON.parse(text ?? ''));
    } catch {
      return undefined;
    }
  }

  /** This also flushes the folder, and so the names of the image's layers. */
  async saveImage(id: string, image: StoredImage): Promise<void> {
    await writePrivateFile(this.imagePath(id), JSON.stringify(image));
  }

  /** Stores a layer, and gives its digest. If that is `expected`, the bytes may also be the layer under gzip. */
  async saveLayer(bytes: AsyncIterable<Buffer>, expected?: string): Promise<string> {
    const draft = join(this.path, `${randomUUID()}.part`);
    const [sent, stored] = [new Digester(), new Digester()];
    try {
      await pipeline(stored.pass(compressed(sent.pass(bytes))), createWriteStream(draft, { mode: 0o600, flush: true }));
      const digest = expected ?? sent.digest;
      if (digest !== sent.digest && digest !== (await digestWithin(draft)))
        throw new InputError(`that is not the layer ${digest}, plain or under gzip`);
      if (!(await this.layers()).has(digest)) await rename(draft, this.layerPath(digest, stored.digest));
      return digest;
    } finally {
      await rm(draft, { force: true });
    }
  }

  /** An archive for `docker load`, which may leave out the first `skip` layers. It fails with ENOENT if a file is lost. */
  async read(id: string, skip: number): Promise<Readable> {
    const [image, blobs] = [await this.image(id), await this.layers()];
    if (!image?.layers.every((layer) => blobs.has(layer)))
      return (await open(imagePathOf(this.managerFolder, id))).createReadStream();
    // All are opened first, so that the image can be deleted while it is read.
    const layers: OpenLayer[] = [];
    try {
      for (const layer of image.layers) {
        const blob = blobs.get(layer) ?? '';
        const file = await open(this.layerPath(layer, blob));
        layers.push({ blob, file, size: (await file.stat()).size });
      }
      return await archiveOf(id, image, layers, skip);
    } catch (error) {
      await Promise.all(layers.map(({ file }) => file.close()));
      throw error;
    }
  }

  async removeImage(id: string): Promise<void> {
    for (const path of [this.imagePath(id), imagePathOf(this.managerFolder, id)]) await rm(path, { force: true });
  }

  /** Deletes the layers that no image has, except those that `isKept` names. */
  async removeUnusedLayers(isKept: (layer: string) => boolean): Promise<void> {
    const unused = await this.layers();
    for (const id of unused.size > 0 ? await this.ids() : [])
      for (const layer of (await this.image(id))?.layers ?? []) unused.delete(layer);
    for (const [layer, blob] of unused) if (!isKept(layer)) await rm(this.layerPath(layer, blob), { force: true });
  }

  private names(): Promise<string[]> {
    return readdir(this.path).catch((error: unknown) => (hasCode(error, 'ENOENT') ? [] : Promise.reject(error)));
  }

  private imagePath(id: string): string {
    return join(this.path, `${hexOf(id)}.json`);
  }

  private layerPath(digest: string, blob: string): string {
    return join(this.path, `${hexOf(digest)}.${hexOf(blob)}.layer`);
  }
}
