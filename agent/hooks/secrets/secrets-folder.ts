import { chmod, lstat, mkdir, readdir, rm, statfs } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { messageOf } from '../../../shared/util/errors.ts';
import { hasCode } from '../../../shared/util/fs.ts';
import { EngineError } from '../../docker/engine.ts';

// A shelf is a folder that only the agent's user may enter, with a folder in it for each task. That is what keeps the
// host's other users out, since the files themselves have the owner and the mode that their container needs.

/** statfs(2)'s numbers for tmpfs and ramfs. */
const IN_MEMORY = [0x01021994, 0x858458f6];

/** In a folder that everybody may write to, somebody else can have taken the name. */
export async function isPrivate(path: string): Promise<boolean> {
  const found = await lstat(path).catch(() => undefined);
  return found?.isDirectory() === true && found.uid === process.geteuid?.() && (found.mode & 0o077) === 0;
}

export async function tasksOn(shelf: string): Promise<string[]> {
  return (await isPrivate(shelf)) ? readdir(shelf) : [];
}

async function claimInMemory(shelf: string): Promise<void> {
  if (!IN_MEMORY.includes((await statfs(dirname(shelf))).type >>> 0)) throw new Error('not a tmpfs');
  await mkdir(shelf, { mode: 0o700 }).catch((error: unknown) => {
    if (!hasCode(error, 'EEXIST')) throw error;
  });
  if (!(await isPrivate(shelf))) throw new Error(`${shelf} is not the agent's alone`);
}

/** The first of these that is in memory and can be had. */
export async function memorySecretsFolder(candidates: string[]): Promise<string> {
  const reasons: string[] = [];
  for (const shelf of candidates) {
    try {
      await claimInMemory(shelf);
      return shelf;
    } catch (error) {
      reasons.push(`${dirname(shelf)}: ${(error as NodeJS.ErrnoException).code ?? messageOf(error)}`);
    }
  }
  throw new EngineError(
    'refused',
    `secrets are never written to disk, and no tmpfs can hold them (${reasons.join('; ')})`,
  );
}

async function unlock(folder: string): Promise<void> {
  await chmod(folder, 0o700);
  for (const entry of await readdir(folder, { withFileTypes: true }))
    if (entry.isDirectory()) await unlock(join(folder, entry.name));
}

/** An agent that isn't root can't empty a read-only folder as it is. */
export async function removeTree(path: string): Promise<void> {
  if ((await lstat(path).catch(() => undefined))?.isDirectory()) await unlock(path);
  await rm(path, { recursive: true, force: true });
}
