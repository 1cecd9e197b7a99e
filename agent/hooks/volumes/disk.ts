import { watch } from 'node:fs';
import { lstat, opendir, readdir, readFile } from 'node:fs/promises';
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
import { PathLooker } from './paths.ts';

/** A larger tree is not compared, and counts as written to. */
const MAX_LISTED_ENTRIES = 2000;

export interface Listing {
  /** Changes when a file is made, written or removed. A new folder or another owner changes nothing. */
  digest: string;
  folders: string[];
}

/** The digest of a tree with no file in it. */
export const NO_FILES: string = sha256('');

/** All that the volumes' code asks of the host's file systems, so that a simulator can supply its own. */
export interface Disk {
  /** Null for a path that can't be told. */
  look(paths: string[], options?: { withInode: boolean }): Promise<(FoundPath | null)[]>;
  mounts(): Promise<MountTable>;
  /** What a container's process has mounted. None where the agent can't see it. */
  mountsOf(pid: number): Promise<FileSystem[]>;
  /** False where the agent can't see. This and the next two are for Docker's own folders, which don't hang. */
  isEmpty(folder: string): Promise<boolean>;
  /** Undefined for a tree that is too large, or that the agent can't see. */
  list(folder: string): Promise<Listing | undefined>;
  /** Tells of changes directly in the folder. Throws if it can't. */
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
  for (const folder of folders) {
    try {
      for (const entry of await readdir(folder, { withFileTypes: true })) {
        const path = join(folder, entry.name);
        if (entry.isDirectory()) folders.push(path);
        if (folders.length + files.length > MAX_LISTED_ENTRIES) return undefined;
        if (!entry.isFile() && !entry.isSymbolicLink()) continue;
        const { size, mtimeMs } = await lstat(path);
        files.push(`${path.slice(root.length)} ${size} ${mtimeMs}`);
      }
    } catch {
      return undefined;
    }
  }
  return { digest: sha256(files.sort().join('\0')), folders };
}

/** Only Linux has both. */
function readTable(path: string): Promise<string> {
  return readFile(path, 'utf8').catch((error: unknown) => (hasCode(error, 'ENOENT') ? '' : Promise.reject(error)));
}

export function hostDisk(clock: Clock): Disk {
  const looker = new PathLooker(clock);
  return {
    look: (paths, options) => looker.look(paths, options),
    mounts: async () => ({
      mounted: parseMountInfo(await readTable('/proc/self/mountinfo')),
      configured: parseFstab(await readTable('/etc/fstab')),
    }),
    mountsOf: (pid) => readFile(`/proc/${pid}/mountinfo`, 'utf8').then(parseMountInfo, () => []),
    isEmpty,
    list,
    watch(folder, onChange) {
      const watcher = watch(folder, { persistent: false }, onChange).on('error', onChange);
      return () => watcher.close();
    },
  };
}
