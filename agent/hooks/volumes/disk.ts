import { createHash } from 'node:crypto';
import { type Stats, watch } from 'node:fs';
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
const STATS_AT_ONCE = 64;

/** A summary of a folder tree, by which a write to it is noticed. */
export interface Listing {
  /** Changes when a file is created, written or removed. A new folder or another owner doesn't change it. */
  digest: string;
  folders: string[];
}

/** What a tree of any size, or a single file, is like now. */
export interface Summary {
  /** Covers every name, and the files' sizes and modification times. */
  digest: string;
  /** The latest ctime in it. Deleting a file sets that of its folder. */
  changedAtMs: number;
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
  /** Rejects if the agent can't read all of the tree. */
  summarize(path: string, signal: AbortSignal): Promise<Summary>;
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

async function list(root: string): Promise<Listing | undefined> {
  const [folders, files] = [[root], [] as string[]];
  try {
    for (const folder of folders) {
      for (const entry of await readdir(folder, { withFileTypes: true })) {
        if (folder === root && isOwnFolder(entry.name)) continue;
        const path = join(folder, entry.name);
        if (entry.isDirectory()) folders.push(path);
        if (folders.length + files.length > MAX_LISTED_ENTRIES) return undefined;
        if (!entry.isFile() && !entry.isSymbolicLink()) continue;
        const { size, mtimeMs } = await lstat(path);
        files.push(`${path.slice(root.length)} ${size} ${mtimeMs}`);
      }
    }
  } catch {
    return undefined;
  }
  return { digest: sha256(files.sort().join('\0')), folders };
}

/** `path` is its bytes read as Latin-1, since a file's name need not be UTF-8. */
export function pathIn(folder: string, path: string): Buffer {
  return Buffer.concat([Buffer.from(`${folder}/`), Buffer.from(path, 'latin1')]);
}

async function summarize(root: string, signal: AbortSignal): Promise<Summary> {
  const hash = createHash('sha256');
  let changedAtMs = 0;
  const visit = async (path: string, found: Stats): Promise<void> => {
    changedAtMs = Math.max(changedAtMs, found.ctimeMs);
    hash.update(found.isFile() ? `${path} ${found.size} ${found.mtimeMs}\0` : `${path}\0`);
    if (!found.isDirectory()) return;
    const names = (await readdir(pathIn(root, path), 'latin1')).filter((name) => path !== '.' || !isOwnFolder(name));
    const paths = names.sort().map((name) => `${path}/${name}`);
    for (let start = 0; start < paths.length; start += STATS_AT_ONCE) {
      signal.throwIfAborted();
      const batch = paths.slice(start, start + STATS_AT_ONCE);
      const entries = await Promise.all(batch.map(async (each) => [each, await lstat(pathIn(root, each))] as const));
      for (const entry of entries) await visit(...entry);
    }
  };
  await visit('.', await stat(root));
  return { digest: hash.digest('hex'), changedAtMs };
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
    summarize,
    watch(folder, onChange) {
      const watcher = watch(folder, { persistent: false }, onChange).on('error', onChange);
      return () => watcher.close();
    },
  };
}
