// Takes apart an image as `docker save` writes it. The CLI does so to send only the layers that the manager lacks, and
// the manager to store each layer once.

import { createHash } from 'node:crypto';
import { posix } from 'node:path';
import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { pipeline } from 'node:stream/promises';
import { constants, createGzip } from 'node:zlib';
import type { Extract } from 'tar-stream';
import { InputError } from '../util/errors.ts';
import { hexOf } from './image.ts';

const MAX_ENTRIES = 10_000;
const MAX_JSON_BYTES = 4 * 1024 ** 2;
const MAX_HELD_BYTES = 32 * 1024 ** 2;
export const MANIFEST = 'manifest.json';
const BLOBS = 'blobs/sha256/';
/** The names of configurations and layers. All else is left out: `repositories` and `index.json` would set tags. */
const CONTENT = /^(blobs\/sha256\/)?[0-9a-f]{64}(\.json|\.tar|\/layer\.tar)?$/;
/** How gzip's and zstd's output begins, in hex. */
const COMPRESSED = /^(1f8b08|28b52ffd)/;
const MAGIC_BYTES = 4;
/** zlib's default of 16 KiB would cost a trip to the thread pool for each. */
export const ZLIB_CHUNK_BYTES = 1024 ** 2;

/** An archive's entries by name, without the bytes of its layers. */
export interface ImageOutline {
  /** The manifests and configurations. */
  texts: Map<string, Buffer>;
  /** The digest of each layer. */
  layers: Map<string, string>;
  /** The name that each symbolic link leads to. */
  links: Map<string, string>;
}

/** Takes a layer, and gives its digest. `named` is the digest that the entry's name claims, if it claims one. */
export type LayerSink = (bytes: AsyncIterable<Buffer>, named: string | undefined) => Promise<string>;

export class DamagedImage extends InputError {
  constructor(cause: string) {
    super(`that is not a whole image as "docker save" writes it: ${cause}`);
  }
}

export function blobName(digest: string): string {
  return BLOBS + hexOf(digest);
}

/** Undefined for Docker's older names, which say nothing of the content. */
export function digestInName(name: string): string | undefined {
  return /^blobs\/sha256\/[0-9a-f]{64}$/.test(name) ? `sha256:${name.slice(BLOBS.length)}` : undefined;
}

/** Computes the digest of the bytes that are read through `pass`. */
export class Digester {
  private readonly hash = createHash('sha256');

  async *pass(bytes: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
    for await (const chunk of bytes) {
      this.hash.update(chunk);
      yield chunk;
    }
  }

  get digest(): string {
    return `sha256:${this.hash.copy().digest('hex')}`;
  }
}

/** A layer under gzip, or as it is if it is compressed already, as those of Docker's containerd store are. */
export async function* compressed(layer: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  const chunks = layer[Symbol.asyncIterator]();
  let head = Buffer.alloc(0);
  while (head.length < MAGIC_BYTES) {
    const { done, value } = await chunks.next();
    if (done) break;
    head = Buffer.concat([head, value]);
  }
  async function* whole(): AsyncGenerator<Buffer> {
    yield head;
    yield* { [Symbol.asyncIterator]: () => chunks };
  }
  if (COMPRESSED.test(head.toString('hex', 0, MAGIC_BYTES))) return yield* whole();
  const gzip = createGzip({ level: constants.Z_BEST_SPEED, chunkSize: ZLIB_CHUNK_BYTES });
  // A failure reaches the reader too, because it destroys the stream.
  pipeline(whole, gzip).catch(() => undefined);
  yield* gzip;
}

/** A tar archive always has a NUL byte, and JSON never has. */
function isJson(bytes: Buffer): boolean {
  return /^[[{]/.test(bytes.toString('latin1', 0, 1)) && !bytes.includes(0);
}

async function readEntries(entries: Extract, sink: LayerSink): Promise<ImageOutline> {
  const outline: ImageOutline = { texts: new Map(), layers: new Map(), links: new Map() };
  let [count, heldBytes] = [0, 0];
  for await (const entry of entries) {
    const { name, type, size = 0, linkname } = entry.header;
    if (++count > MAX_ENTRIES) throw new DamagedImage(`it has more than ${MAX_ENTRIES} entries`);
    const isContent = CONTENT.test(name);
    if (isContent && type === 'symlink')
      outline.links.set(name, posix.join(posix.dirname(name), linkname?.slice(0, 200) ?? ''));
    if (type === 'file' && (isContent || name === MANIFEST)) {
      const bytes = entry as AsyncIterable<Buffer>;
      const small = size <= MAX_JSON_BYTES ? await buffer(bytes) : undefined;
      if (small && isJson(small)) {
        heldBytes += size;
        if (heldBytes > MAX_HELD_BYTES) throw new DamagedImage('it has too many JSON files');
        outline.texts.set(name, small);
      } else if (isContent)
        outline.layers.set(name, await sink(small ? Readable.from([small]) : bytes, digestInName(name)));
    }
    entry.resume();
  }
  return outline;
}

/** Reads an archive to its end, and gives its layers to `sink`, one at a time. The sink need not read a layer. */
export async function takeApart(source: AsyncIterable<Buffer>, sink: LayerSink): Promise<ImageOutline> {
  const extract = (await import('tar-stream')).extract();
  let cause: unknown;
  const fail = (error: unknown): undefined => {
    cause ??= error;
    extract.destroy(error as Error);
  };
  async function* guarded(): AsyncGenerator<Buffer> {
    try {
      yield* source;
    } catch (error) {
      fail(error);
    }
  }
  extract.once('error', () => fail(new DamagedImage('it is cut short, or is no tar archive')));
  // The sink's own failure comes first, so that a full disk isn't taken for a damaged archive.
  const guardedSink: LayerSink = (bytes, named) =>
    sink(bytes, named).catch((error: unknown) => {
      if (!extract.destroyed) cause ??= error;
      throw error;
    });
  const reading = readEntries(extract, guardedSink).catch((error: unknown) =>
    fail(error instanceof InputError ? error : new DamagedImage('it is cut short, or is no tar archive')),
  );
  const [outline] = await Promise.all([reading, pipeline(guarded, extract).catch(fail)]);
  if (cause || !outline) throw cause;
  return outline;
}

/** An archive of the outline alone. Each layer is a link to its blob, which the reader must have already. */
export async function packOutline({ texts, layers, links }: ImageOutline): Promise<Readable> {
  const pack = (await import('tar-stream')).pack();
  for (const [name, text] of texts) pack.entry({ name }, text);
  const link = (name: string, target: string): void => {
    const digest = layers.get(target);
    if (digest === undefined || name === blobName(digest)) return;
    pack.entry({ name, type: 'symlink', linkname: posix.relative(posix.dirname(name), blobName(digest)) });
  };
  for (const name of layers.keys()) link(name, name);
  for (const [name, target] of links) link(name, target);
  pack.finalize();
  return Readable.from(pack, { objectMode: false });
}
