import { createHash } from 'node:crypto';
import { existsSync } from 'node:fs';
import { mkdir, readFile, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { Refusal } from '../shared/util/errors.ts';
import { lockFolder } from '../shared/util/lock.ts';
import { ROOT } from './checkout.ts';
import { waitFor } from './process.ts';

/** Shared by every checkout on the machine. It may be deleted whenever no lab is up. */
export const CACHE = '/var/cache/berth-lab';

const LOCK_TIMEOUT_MS = 900_000;

/** Runs `work` once no other process holds the lock of that name. */
export async function withLock<T>(name: string, work: () => Promise<T>): Promise<T> {
  await mkdir(CACHE, { recursive: true });
  const tryLock = () =>
    lockFolder(join(CACHE, 'locks', name), 'process').catch((error: unknown) => {
      if (error instanceof Refusal) return undefined;
      throw error;
    });
  const unlock = await waitFor(`another process to finish with ${name} in ${CACHE}`, tryLock, LOCK_TIMEOUT_MS);
  return work().finally(unlock);
}

/**
 * The folder that `build` fills, built at most once on this machine. `sources` are the files of the checkout that
 * decide its content, and a change to one of them gives a new folder.
 */
export async function cached(name: string, sources: string[], build: (dir: string) => Promise<void>): Promise<string> {
  const hash = createHash('sha256');
  for (const source of sources) hash.update(await readFile(join(ROOT, source)));
  const dir = join(CACHE, `${name}-${hash.digest('hex').slice(0, 12)}`);
  const stamp = join(dir, 'complete');
  if (existsSync(stamp)) return dir;
  await withLock(name, async () => {
    if (existsSync(stamp)) return;
    await rm(dir, { recursive: true, force: true });
    await mkdir(dir);
    await build(dir);
    await writeFile(stamp, '');
  });
  return dir;
}
