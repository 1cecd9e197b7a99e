// The store on LMDB: one local file, for a cluster with one manager.

import { randomBytes } from 'node:crypto';
import { chmodSync, existsSync } from 'node:fs';
import { open as openFolder, realpath, rename, rm, writeFile } from 'node:fs/promises';
import { dirname } from 'node:path';
import { crc32 } from 'node:zlib';
import { open } from 'lmdb';
import { diskIsFull, isDiskFull } from '../../shared/util/fs.ts';
import { checkLmdbFile } from './lmdb-check.ts';
import { type BareStore, Damaged, type Entry, type Store } from './store.ts';

/** Sorts after every character of a record's key. */
const LAST = '\x7f';
/** Holds the sum of the entries' checksums, since LMDB has none of its own. It sorts after every range. */
const SUM_KEY = `${LAST}sum`;

const checksum = (key: string, value: string | undefined): number =>
  value === undefined ? 0 : crc32(value, crc32(key));

const TRIAL_BYTES = 128 * 1024;

/** Tries a write, since the free space that a file system reports ignores quotas and its own reserve. */
async function isNearlyFull(path: string): Promise<boolean> {
  const trial = `${path}-trial`;
  const failure = await writeFile(trial, randomBytes(TRIAL_BYTES), { mode: 0o600 }).catch((error: unknown) => error);
  await rm(trial, { force: true });
  return isDiskFull(failure);
}

async function openFile(path: string): Promise<Store> {
  const files = [path, `${path}-lock`];
  // LMDB maps new files before they have any blocks, which on a full disk ends the process with SIGBUS.
  if (!files.every(existsSync) && (await isNearlyFull(path))) throw diskIsFull(path);
  if (existsSync(path)) await checkLmdbFile(path);
  // With overlappingSync off, a commit's promise includes the flush. Event-turn batching is off because a failed commit
  // would also reject a promise that only the library holds, which would end the process.
  const db = open<string, string>({ path, encoding: 'string', overlappingSync: false, eventTurnBatching: false });
  for (const file of files) chmodSync(file, 0o600);

  /** Each entry's checksum, so that a commit can update the sum without reading what it replaces. */
  const checksums = new Map<string, number>();
  for (const { key, value } of db.getRange({ end: LAST })) checksums.set(String(key), checksum(String(key), value));
  let sum = 0;
  for (const each of checksums.values()) sum = (sum + each) >>> 0;
  // A file has no sum until its first commit.
  if ((db.get(SUM_KEY) ?? String(sum)) !== String(sum)) {
    await db.close();
    throw new Damaged('its records are not those that were written');
  }

  return {
    range: async (prefix) => db.getRange({ start: prefix, end: prefix + LAST }),
    async commit(writes) {
      const latest = new Map(writes.map(({ key, value }) => [key, { value, own: checksum(key, value) }]));
      let next = sum;
      for (const [key, { own }] of latest) next = (next - (checksums.get(key) ?? 0) + own) >>> 0;
      try {
        await db.batch(() => {
          for (const [key, { value }] of latest) void (value === undefined ? db.remove(key) : db.put(key, value));
          void db.put(SUM_KEY, String(next));
        });
      } catch (error) {
        // The library gives the cause in a second rejected promise. A write that a full disk cut short shows there only
        // as an I/O error.
        const cause = await (error as { commitError?: Promise<void> }).commitError?.catch((inner: unknown) => inner);
        const isFull = /No space|quota/i.test(String(cause)) || (await isNearlyFull(path));
        throw isFull ? diskIsFull(path) : (cause ?? error);
      }
      sum = next;
      for (const [key, { value, own }] of latest) {
        if (value === undefined) checksums.delete(key);
        else checksums.set(key, own);
      }
    },
    close: () => db.close(),
  };
}

/** Writes a whole new store beside `path`, and returns its path. */
async function writeDraft(path: string, entries: Entry[]): Promise<string> {
  const draft = `${path}.new`;
  // An interrupted rewrite may have left a draft.
  await rm(draft, { force: true });
  try {
    const store = await openFile(draft);
    await store.commit(entries).finally(() => store.close());
    return draft;
  } catch (error) {
    await rm(draft, { force: true });
    throw error;
  } finally {
    await rm(`${draft}-lock`, { force: true });
  }
}

/**
 * Opens the store, and creates the file if there is none. Throws Damaged for a damaged file, and leaves that untouched.
 */
export async function openLmdb(path: string): Promise<BareStore> {
  let store = await openFile(path);
  return {
    range: (prefix) => store.range(prefix),
    commit: (writes) => store.commit(writes),
    close: () => store.close(),
    // LMDB keeps old values in its free pages, so the only way to get rid of them is a new file.
    async rewrite(entries) {
      const target = await realpath(path);
      const draft = await writeDraft(target, entries);
      await store.close();
      await rename(draft, target);
      const folder = await openFolder(dirname(target), 'r');
      await folder.sync().finally(() => folder.close());
      store = await openFile(path);
    },
  };
}
