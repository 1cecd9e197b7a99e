import { randomBytes } from 'node:crypto';
import { chmodSync, existsSync } from 'node:fs';
import { rm, writeFile } from 'node:fs/promises';
import { crc32 } from 'node:zlib';
import { open } from 'lmdb';
import { diskIsFull, isDiskFull } from '../../shared/host/files.ts';
import { checkLmdbFile } from './lmdb-file.ts';
import { Damaged, type Store } from './store.ts';

const LAST = '\x7f';
/** The sum of the entries' checksums, since LMDB has none of its own. It sorts after every range. */
const SUM_KEY = `${LAST}sum`;

const checksum = (key: string, value: string | undefined): number =>
  value === undefined ? 0 : crc32(value, crc32(key));

const TRIAL_BYTES = 128 * 1024;

/** By trying, since what a file system says is free leaves out quotas and its own reserve. */
async function isNearlyFull(path: string): Promise<boolean> {
  const trial = `${path}-trial`;
  const failure = await writeFile(trial, randomBytes(TRIAL_BYTES), { mode: 0o600 }).catch((error: unknown) => error);
  await rm(trial, { force: true });
  return isDiskFull(failure);
}

/** Makes the file if there is none. Throws Damaged for one that is not as it was written, and leaves it as it is. */
export async function openLmdb(path: string): Promise<Store> {
  const files = [path, `${path}-lock`];
  // LMDB maps its new files before they have any blocks, which on a full disk is a SIGBUS.
  if (!files.every(existsSync) && (await isNearlyFull(path))) throw diskIsFull(path);
  if (existsSync(path)) await checkLmdbFile(path);
  // Without overlappingSync, a commit's promise includes the flush. With event-turn batching, a failed commit also
  // rejects a promise that only the library holds, which would end the process.
  const db = open<string, string>({ path, encoding: 'string', overlappingSync: false, eventTurnBatching: false });
  for (const file of files) chmodSync(file, 0o600);

  let sum = 0;
  for (const { key, value } of db.getRange({ end: LAST })) sum = (sum + checksum(String(key), value)) >>> 0;
  // Earlier releases kept no sum.
  if ((db.get(SUM_KEY) ?? String(sum)) !== String(sum)) {
    await db.close();
    throw new Damaged('its records are not those that were written');
  }

  return {
    range: async (prefix) => db.getRange({ start: prefix, end: prefix + LAST }),
    async commit(writes) {
      const latest = new Map(writes.map(({ key, value }) => [key, value]));
      let next = sum;
      for (const [key, value] of latest) next = (next - checksum(key, db.get(key)) + checksum(key, value)) >>> 0;
      try {
        await db.batch(() => {
          for (const [key, value] of latest) void (value === undefined ? db.remove(key) : db.put(key, value));
          void db.put(SUM_KEY, String(next));
        });
      } catch (error) {
        // The cause comes in a second rejected promise. For a write that was cut short, it is only an I/O error.
        const cause = await (error as { commitError?: Promise<void> }).commitError?.catch((inner: unknown) => inner);
        const isFull = /No space|quota/i.test(String(cause)) || (await isNearlyFull(path));
        throw isFull ? diskIsFull(path) : (cause ?? error);
      }
      sum = next;
    },
    close: () => db.close(),
  };
}
