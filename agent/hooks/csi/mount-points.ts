import { readFile, realpath, rmdir } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { hasCode } from '../../../shared/util/fs.ts';
import { parseMountInfo } from '../../util/mount-table.ts';

/** Reads the mount table and never touches the path itself, which would hang if its file server were gone. */
export async function isMounted(path: string): Promise<boolean> {
  const parent = await realpath(dirname(path)).catch((error: unknown) => {
    if (!hasCode(error, 'ENOENT')) throw error;
  });
  if (!parent) return false;
  const mounts = parseMountInfo(await readFile('/proc/self/mountinfo', 'utf8'));
  return mounts.some(({ mountPoint }) => mountPoint === join(parent, basename(path)));
}

/** Removes the folder only if it is empty, because anything in it may be a volume's data. */
export async function removeFolder(path: string): Promise<void> {
  await rmdir(path).catch((error: unknown) => {
    if (!hasCode(error, 'ENOENT', 'ENOTEMPTY')) throw error;
  });
}
