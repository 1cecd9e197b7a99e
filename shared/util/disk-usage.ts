import { stat, statfs } from 'node:fs/promises';

/** How full the file systems of these paths are, each once. Paths that don't exist are left out. */
export async function diskUsage(paths: string[]): Promise<{ path: string; usedBytes: number; freeBytes: number }[]> {
  const disks = new Map<string, { path: string; usedBytes: number; freeBytes: number }>();
  for (const path of paths) {
    const [file, disk] = await Promise.all([stat(path), statfs(path)]).catch(() => []);
    if (!file?.isDirectory() || !disk?.blocks) continue;
    const { blocks, bfree, bavail, bsize } = disk;
    const key = String(file.dev);
    if (!disks.has(key)) disks.set(key, { path, usedBytes: (blocks - bfree) * bsize, freeBytes: bavail * bsize });
  }
  return [...disks.values()];
}
