import { watch } from 'node:fs';
import { lstat, opendir, readdir, readFile, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { sha256 } from '../../../shared/util/canonical.ts';
import type { Cancel, Clock } from '../../../shared/util/clock.ts';
import { hasCode } from '../../../shared/util/fs.ts';
import {
  type FileSystem,
  type FoundPath,
  type MountTable,
  parseFstab,
  parseMountInfo,
} from '../../util/mount-table.ts';
import { isOwnFolder } from './own-folders.ts';
import { PathProber } from './paths.ts';

/** A larger tree is not compared, and counts as written to. */
const MAX_LISTED_ENTRIES = 2000;

/** A summary of a folder tree, by which a write to it is noticed. */
export interface Listing {
  /** Changes when a file is created, written or removed. A new folder or another owner doesn't change it. */
  digest: string;
  folders: string[];
}

/** The digest of a tree with no file in it. */
export const NO_FILES: string = sha256('');

/** Everything that the volume hook asks of the host's file systems. The simulator replaces it. */
export interface Disk {
  /** What is at each path, or null where that can't be found out. It is safe on a mount that hangs. */
  look(paths: string[], options?: { withInode: boolean }): Promise<(FoundPath | null)[]>;
  mounts(): Promise<MountTable>;
  /** What a container's process has mounted. Empty if the agent can't see the process. */
  mountsOf(pid: number): Promise<FileSystem[]>;
  /**
   * False if the agent can't read the folder. Use this and the methods below only on a path that doesn't hang:
   * one of Docker's own, or one that `look` has just examined.
   */
  isEmpty(folder: string): Promise<boolean>;
  /** Undefined for a tree that is too large, or that the agent can't read. */
  list(folder: string): Promise<Listing | undefined>;
  /**
   * A digest of the names, sizes and times of a tree's files, or of a single file. Of a large tree it covers the upper
   * levels. Undefined if the agent can't read the tree.
   */
  sample(path: string): Promise<string | undefined>;
  /** Reports changes in the folder itself, but not in its subfolders. Throws if the folder can't be watched. */
  watch(folder: string, onChange: () => void): Cancel;
}

async function isEmpty(folder: string): Promise<boolean> {
  try {
    for await (const _entry of await opendir(folder, { bufferSize: 1 })) return false;
    return true;
  } catch {
    return false;
  }
}

async function describeFile(root: string, path: string): Promise<string> {
  const { size, mtimeMs } = await lstat(path);
  return `${path.slice(root.length)} ${size} ${mtimeMs}`;
}

/**
 * Lists a tree level by level, in the order of its names, and stops at `MAX_LISTED_ENTRIES`. An entry that can't be read,
 * as when its name is not UTF-8, counts by its name alone, and the listing is then not whole.
 */
async function listTop(root: string): Promise<Listing & { isWhole: boolean }> {
  const [folders, files] = [[root], [] as string[]];
  let isWhole = true;
  const skip = (path: string): undefined => {
    files.push(path.slice(root.length));
    isWhole = false;
  };
  const digest = (): string => sha256(files.sort().join('\0'));
  for (const folder of folders) {
    const reading = readdir(folder, { withFileTypes: true });
    const entries = (await (folder === root ? reading : reading.catch(() => skip(folder)))) ?? [];
    for (const entry of entries.sort((a, b) => (a.name < b.name ? -1 : 1))) {
      if (folder === root && isOwnFolder(entry.name)) continue;
      const path = join(folder, entry.name);
      if (entry.isDirectory()) folders.push(path);
      if (folders.length + files.length > MAX_LISTED_ENTRIES) return { digest: digest(), folders, isWhole: false };
      if (!entry.isFile() && !entry.isSymbolicLink()) continue;
      await describeFile(root, path).then(
        (line) => files.push(line),
        () => skip(path),
      );
    }
  }
  return { digest: digest(), folders, isWhole };
}

async function list(root: string): Promise<Listing | undefined> {
  const top = await listTop(root).catch(() => undefined);
  return top?.isWhole ? { digest: top.digest, folders: top.folders } : undefined;
}

async function sample(path: string): Promise<string | undefined> {
  try {
    if ((await stat(path)).isFile()) return sha256(await describeFile(path, path));
    const { digest, folders } = await listTop(path);
    // The upper levels of a large tree may have only folders.
    return sha256([digest, ...folders.map((folder) => folder.slice(path.length))].join('\0'));
  } catch {
    return undefined;
  }
}

/** Reads mountinfo or fstab. A missing file counts as empty, since only Linux has both. */
function readTable(path: string): Promise<string> {
  return readFile(path, 'utf8').catch((error: unknown) => (hasCode(error, 'ENOENT') ? '' : Promise.reject(error)));
}

export function hostDisk(clock: Clock): Disk {
  const prober = new PathProber(clock);
  return {
    look: (paths, options) => prober.probe(paths, options),
    mounts: async () => ({
      mounted: parseMountInfo(await readTable('/proc/self/mountinfo')),
      configured: parseFstab(await readTable('/etc/fstab')),
    }),
    mountsOf: (pid) => readFile(`/proc/${pid}/mountinfo`, 'utf8').then(parseMountInfo, () => []),
    isEmpty,
    list,
    sample,
    watch(folder, onChange) {
      const watcher = watch(folder, { persistent: false }, onChange).on('error', onChange);
      return () => watcher.close();
    },
  };
}
