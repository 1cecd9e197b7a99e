// What a backup file holds, before encryption: gzipped lines of JSON. The first line is the heading, and each later
// line is an entry of the store.
import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { createGunzip, createGzip } from 'node:zlib';
import type { ManagerKeys } from '../../../shared/api/managers.ts';
import { messageOf, Refusal } from '../../../shared/util/errors.ts';
import { jsonLines } from '../../../shared/util/streams.ts';
import { VERSION } from '../../../shared/util/version.ts';
import { entriesOf } from '../../store/codec.ts';
import type { Entry } from '../../store/store.ts';
import type { WorkerContext } from '../run.ts';
import { checkSealingKey } from '../secrets/vault.ts';

const BATCH_CHARACTERS = 65_536;

interface Parts extends Pick<WorkerContext, 'state' | 'loop'> {
  folder: string;
  readKeys(): Promise<ManagerKeys>;
}

interface Heading {
  version: string;
  takenAtMs: number;
  keys: ManagerKeys;
}

/** A backup with a damaged key could not be restored, and on a schedule it would push out the backups that can. */
async function checkedKeys({ state, folder, readKeys }: Parts): Promise<ManagerKeys> {
  try {
    const keys = await readKeys();
    checkSealingKey(folder, state.cluster, keys.sealingKey);
    return keys;
  } catch (error) {
    throw new Refusal('conflict', messageOf(error));
  }
}

/** The state as of one commit. Records are immutable, so they can be written out while the cluster goes on changing. */
export async function takeBackup(parts: Parts): Promise<Buffer> {
  const keys = await checkedKeys(parts);
  const { entries, takenAtMs } = await parts.loop.read((state, nowMs) => ({
    entries: entriesOf(state),
    takenAtMs: nowMs,
  }));
  function* batches(): Generator<string> {
    let text = `${JSON.stringify({ version: VERSION, takenAtMs, keys } satisfies Heading)}\n`;
    for (const entry of entries) {
      text += `${JSON.stringify(entry)}\n`;
      if (text.length < BATCH_CHARACTERS) continue;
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
