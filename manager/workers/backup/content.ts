import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { createGunzip, createGzip } from 'node:zlib';
import type { ManagerKeys } from '../../../shared/api/managers.ts';
import { messageOf, Refusal } from '../../../shared/util/errors.ts';
import { jsonLines } from '../../../shared/util/streams.ts';
import { VERSION } from '../../../shared/util/version.ts';
import type { ApiParts } from '../../api/context.ts';
import { readKeys } from '../../cluster/pki/keys.ts';
import { entriesOf } from '../../store/codec.ts';
import type { Entry } from '../../store/store.ts';
import { checkSealingKey } from '../secrets/vault.ts';

// What a backup file encrypts: gzipped lines of JSON. The first is the heading, and each other an entry of the store.

export interface Heading {
  version: string;
  takenAtMs: number;
  keys: ManagerKeys;
}

/** A backup with a damaged key could not be restored, and on a schedule it would push out those that can. */
async function soundKeys({ state, folder }: Pick<ApiParts, 'state' | 'folder'>): Promise<ManagerKeys> {
  try {
    const keys = await readKeys(folder);
    checkSealingKey(folder, state.cluster, keys.sealingKey);
    return keys;
  } catch (error) {
    throw new Refusal('conflict', messageOf(error));
  }
}

/** The state as of one commit. Records never change, so they are written out while the cluster goes on. */
export async function takeContent(parts: Pick<ApiParts, 'state' | 'loop' | 'folder'>): Promise<Buffer> {
  const keys = await soundKeys(parts);
  const { entries, takenAtMs } = await parts.loop.read((state, nowMs) => ({
    entries: entriesOf(state),
    takenAtMs: nowMs,
  }));
  function* batches(): Generator<string> {
    let text = `${JSON.stringify({ version: VERSION, takenAtMs, keys } satisfies Heading)}\n`;
    for (const entry of entries) {
      text += `${JSON.stringify(entry)}\n`;
      if (text.length < 65_536) continue;
      yield text;
      text = '';
    }
    yield text;
  }
  return buffer(Readable.from(batches()).compose(createGzip()));
}

export async function readContent(content: Buffer): Promise<{ heading: Heading; entries: Entry[] }> {
  const lines: unknown[] = [];
  for await (const line of jsonLines(createGunzip().end(content))) lines.push(line);
  const [heading, ...entries] = lines as [Heading, ...Entry[]];
  return { heading, entries };
}
