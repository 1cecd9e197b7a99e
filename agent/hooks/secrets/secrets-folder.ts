import { chmod, lstat, mkdir, readdir, rm, statfs } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { messageOf } from '../../../shared/util/errors.ts';
import { hasCode } from '../../../shared/util/fs.ts';
import { EngineError } from '../../docker/engine.ts';

// A secrets folder can be entered only by the agent's user, and has a subfolder for each task. That is what keeps the
// host's other users out, since the files themselves have whatever owner and mode their container needs.

/** statfs(2)'s numbers for tmpfs and ramfs. */
const IN_MEMORY = [0x01021994, 0x858458f6];

/** Whether the path is a folder that only the agent's user can enter. In /dev/shm, anyone could have taken the name. */
export async function isPrivate(path: string): Promise<boolean> {
  const found = await lstat(path).catch(() => undefined);
  return found?.isDirectory() === true && found.uid === process.geteuid?.() && (found.mode & 0o077) === 0;
}

/** The ids of the tasks that have a subfolder in a secrets folder. */
export async function tasksOn(secretsFolder: string): Promise<string[]> {
  return (await isPrivate(secretsFolder)) ? readdir(secretsFolder) : [];
}

async function claimInMemory(secretsFolder: string): Promise<void> {
  if (!IN_MEMORY.includes((await statfs(dirname(secretsFolder))).type >>> 0)) throw new Error('not a tmpfs');
  await mkdir(secretsFolder, { mode: 0o700 }).catch((error: unknown) => {
    if (!hasCode(error, 'EEXIST')) throw error;
  });
  if (!(await isPrivate(secretsFolder))) throw new Error(`${secretsFolder} is not the agent's alone`);
}

/** Creates and returns the first of the candidates that is on a tmpfs and can be made private. */
export async function memorySecretsFolder(candidates: string[]): Promise<string> {
  const reasons: string[] = [];
  for (const secretsFolder of candidates) {
    try {
      await claimInMemory(secretsFolder);
      return secretsFolder;
    } catch (error) {
      reasons.push(`${dirname(secretsFolder)}: ${(error as NodeJS.ErrnoException).code ?? messageOf(error)}`);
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

/** Makes the folders writable first, because an agent that isn't root can't empty a read-only folder. */
export async function removeTree(path: string): Promise<void> {
  if ((await lstat(path).catch(() => undefined))?.isDirectory()) await unlock(path);
  await rm(path, { recursive: true, force: true });
}
