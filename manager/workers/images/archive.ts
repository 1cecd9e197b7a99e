// Checks and repacks an image as `docker save` writes it. An archive can set any tag on the engine that loads it, and
// may hold another image than its sender says, so none is passed on to nodes as it came.
import { createHash } from 'node:crypto';
import { posix } from 'node:path';
import type { Writable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import type { Extract, Pack } from 'tar-stream';
import { z } from 'zod';
import { shippedTag } from '../../../shared/model/image.ts';
import { InputError } from '../../../shared/util/errors.ts';

const MAX_ENTRIES = 10_000;
/** The manifest and the configuration are kept in memory until the archive's end, when they are checked. */
const MAX_JSON_BYTES = 4 * 1024 ** 2;
const MAX_HELD_BYTES = 32 * 1024 ** 2;
const MANIFEST = 'manifest.json';
const BLOBS = 'blobs/sha256/';
/** The names of configurations and layers. All else is left out: `repositories` and `index.json` would set tags. */
const CONTENT = /^(blobs\/sha256\/)?[0-9a-f]{64}(\.json|\.tar|\/layer\.tar)?$/;

const Manifest = z.tuple([z.object({ Config: z.string(), Layers: z.array(z.string()).nullable() })]);
const Config = z.object({ rootfs: z.object({ diff_ids: z.array(z.string()).nullish() }) });

/** What was seen of an archive's entries, by their names. `texts` has the entries that look like JSON. */
interface Contents {
  digests: Map<string, string>;
  links: Map<string, string>;
  texts: Map<string, Buffer>;
}

function damaged(cause: string): InputError {
  return new InputError(`that is not a whole image as "docker save" writes it: ${cause}`);
}

function parse<T>(schema: z.ZodType<T>, text: Buffer | undefined, what: string): T {
  try {
    return schema.parse(JSON.parse(String(text)));
  } catch {
    throw damaged(`its ${what} is missing or can't be read`);
  }
}

/**
 * The blobs that an index or a manifest refers to, directly or not. A blob that doesn't match its digest is not
 * followed.
 */
function blobsUnder(id: string, { digests, texts }: Contents): Set<string> {
  const names = new Set([BLOBS + id.replace('sha256:', '')]);
  for (const name of names) {
    if (digests.get(name) !== `sha256:${name.slice(BLOBS.length)}`) continue;
    for (const [, hex] of String(texts.get(name)).matchAll(/"digest":\s*"sha256:([0-9a-f]{64})"/g))
      names.add(BLOBS + hex);
  }
  return names;
}

/** Checks the image against its id, and returns a manifest that loads it under Berth's tag alone. */
function manifestFor(id: string, contents: Contents): string {
  const { digests, links, texts } = contents;
  const [{ Config: config, Layers }] = parse(Manifest, texts.get(MANIFEST), 'manifest of one image');
  const diffIds = parse(Config, texts.get(config), 'configuration').rootfs.diff_ids ?? [];
  // An engine with containerd's store names an image after its manifest, and keeps layers compressed.
  const isBlob = (name: string): boolean => digests.get(name) === `sha256:${name.slice(BLOBS.length)}`;
  const isByManifest = isBlob(config) && blobsUnder(id, contents).has(config);
  if (digests.get(config) !== id && !isByManifest) throw damaged('it is another image than its id says');
  const layers = (Layers ?? []).map((name) => links.get(name) ?? name);
  const isWhole = (name: string, index: number): boolean => digests.get(name) === diffIds[index] || isBlob(name);
  if (layers.length !== diffIds.length || !layers.every(isWhole)) throw damaged('a layer is missing or has changed');
  return JSON.stringify([{ Config: config, RepoTags: [shippedTag(id)], Layers: layers }]);
}

async function copyEntries(entries: Extract, pack: Pack): Promise<Contents> {
  const contents: Contents = { digests: new Map(), links: new Map(), texts: new Map() };
  let [count, heldBytes] = [0, 0];
  for await (const entry of entries) {
    const { name, type, size = 0, linkname } = entry.header;
    if (++count > MAX_ENTRIES) throw damaged(`it has more than ${MAX_ENTRIES} entries`);
    const isContent = CONTENT.test(name);
    if (isContent && type === 'symlink')
      contents.links.set(name, posix.join(posix.dirname(name), linkname?.slice(0, 200) ?? ''));
    if (type !== 'file' || (!isContent && name !== MANIFEST)) {
      entry.resume();
      continue;
    }
    const hash = createHash('sha256');
    const held: Buffer[] = [];
    const read = async function* (): AsyncGenerator<Buffer> {
      let isJson: boolean | undefined;
      for await (const chunk of entry as AsyncIterable<Buffer>) {
        isJson ??= size <= MAX_JSON_BYTES && '[{'.includes(chunk.toString('latin1', 0, 1));
        if (isJson) held.push(Buffer.from(chunk));
        hash.update(chunk);
        if (isContent) yield chunk;
      }
    };
    if (isContent) await pipeline(read, pack.entry({ name, size, mtime: new Date(0) }));
    else await read().next();
    if (isContent) contents.digests.set(name, `sha256:${hash.digest('hex')}`);
    heldBytes += held.length > 0 ? size : 0;
    if (heldBytes > MAX_HELD_BYTES) throw damaged('it has too many JSON files');
    if (held.length > 0) contents.texts.set(name, Buffer.concat(held));
  }
  return contents;
}

/**
 * Copies `source` to `target` as an archive that can set no tag but Berth's. Throws unless it holds all of the image
 * `id`.
 */
export async function repackImage(id: string, source: AsyncIterable<Buffer>, target: Writable): Promise<void> {
  const tar = await import('tar-stream');
  const [extract, pack] = [tar.extract(), tar.pack()];
  let cause: unknown;
  const fail = (error: unknown): void => {
    cause ??= error;
    extract.destroy(error as Error);
    pack.destroy(error as Error);
  };
  const guarded = async function* (): AsyncGenerator<Buffer> {
    try {
      yield* source;
    } catch (error) {
      fail(error);
    }
  };
  // This listener is added first, so that a full disk isn't taken for a damaged archive.
  target.once('error', fail);
  extract.once('error', () => fail(damaged('it is cut short, or is no tar archive')));
  const copy = async (): Promise<void> => {
    pack.entry({ name: MANIFEST, mtime: new Date(0) }, manifestFor(id, await copyEntries(extract, pack)));
    pack.finalize();
  };
  await Promise.all([pipeline(guarded, extract), copy(), pipeline(pack, target)].map((part) => part.catch(fail)));
  if (cause) throw cause;
}
