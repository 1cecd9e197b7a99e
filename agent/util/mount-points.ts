import { readFile, realpath, rmdir } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { hasCode } from '../../shared/util/fs.ts';
import { type FileSystem, parseMountInfo } from './mount-table.ts';

/** Reads the mount table and never touches the path itself, which would hang if its file server were gone. */
async function mountsAt(path: string): Promise<FileSystem[]> {
  const parent = await realpath(dirname(path)).catch((error: unknown) => {
    if (!hasCode(error, 'ENOENT')) throw error;
  });
  if (!parent) return [];
  const mounts = parseMountInfo(await readFile('/proc/self/mountinfo', 'utf8'));
  return mounts.filter(({ mountPoint }) => mountPoint === join(parent, basename(path)));
}

export async function isMounted(path: string): Promise<boolean> {
  return (await mountsAt(path)).length > 0;
}

/** Whether the mount at the path is shared or a slave. Docker refuses a slave bind of any other. */
export async function propagates(path: string): Promise<boolean> {
  const mounts = await mountsAt(path);
  return mounts.length > 0 && mounts.every((mount) => mount.propagates);
}

/** Removes the folder only if it is empty, because anything in it may be a volume's data. */
export async function removeFolder(path: string): Promise<void> {
  await rmdir(path).catch((error: unknown) => {
    if (!hasCode(error, 'ENOENT', 'ENOTEMPTY')) throw error;
  });
}
