// Reads a file or a folder into the form in which it is sent to the manager, within the size limits.
import { createReadStream, type Stats } from 'node:fs';
import { lstat, opendir, readlink, stat } from 'node:fs/promises';
import { isAbsolute, join, posix } from 'node:path';
import type { Readable } from 'node:stream';
import { type Entry, FILE_LIMITS, sizeOf, type Tree } from '../../../shared/model/secrets.ts';
import { formatBytes } from '../../../shared/util/quantity.ts';
import { readAtMost } from '../../../shared/util/streams.ts';
import { compareText, quote } from '../../compose/tree.ts';

/** Why a file or folder can't be sent. The message omits the top path, which may hold a variable's secret value. */
export class Unsendable extends Error {}

export type Access = Pick<Entry, 'uid' | 'gid' | 'mode'>;

export interface ReadTree {
  tree: Tree;
  /** The symlinks that point outside the tree. They are sent as links, without their targets. */
  strayLinks: string[];
}

const REASONS: Record<string, string> = {
  ENOENT: "doesn't exist",
  ENOTDIR: "doesn't exist",
  EISDIR: 'is a folder',
  EACCES: "can't be read: permission denied",
};

export const TOO_LARGE = `it is larger than the limit of ${formatBytes(FILE_LIMITS.bytes)}`;

export function unsendable(error: unknown, subject: string = 'it'): Unsendable {
  if (error instanceof Unsendable) return error;
  const { code = 'unknown error' } = error as NodeJS.ErrnoException;
  return new Unsendable(`${subject} ${REASONS[code] ?? `can't be read: ${code}`}`);
}

export async function readBytes(stream: Readable): Promise<Buffer> {
  const bytes = await readAtMost(stream, FILE_LIMITS.bytes);
  if (!bytes) throw new Unsendable(TOO_LARGE);
  return bytes;
}

/** Reads the tree at `top`. Like Docker, it follows `top` itself if that is a symlink, and no symlink below it. */
export async function readTree(top: string, accessOf: (found: Stats) => Access): Promise<ReadTree> {
  const read: ReadTree = { tree: [], strayLinks: [] };
  let [sizeBytes, count] = [0, 1];

  const add = (entry: Entry): void => {
    sizeBytes += sizeOf([entry]);
    if (sizeBytes > FILE_LIMITS.bytes) throw new Unsendable(TOO_LARGE);
    read.tree.push(entry);
  };

  const namesIn = async (folder: string): Promise<string[]> => {
    const names: string[] = [];
    for await (const { name } of await opendir(folder)) {
      if (++count > FILE_LIMITS.entries)
        throw new Unsendable(`it has more than the limit of ${FILE_LIMITS.entries} files and folders`);
      names.push(name);
    }
    return names.sort(compareText);
  };

  const visit = async (path: string, depth: number): Promise<void> => {
    const [at, subject] = [join(top, path), path ? `${quote(path)} in it` : 'it'];
    if (depth > FILE_LIMITS.depth) throw new Unsendable(`it is deeper than the limit of ${FILE_LIMITS.depth} levels`);
    try {
      const found = await (path ? lstat : stat)(at);
      if (found.isSymbolicLink()) {
        const to = await readlink(at);
        if (isAbsolute(to) || /^\.\.(\/|$)/.test(posix.join(path, '..', to))) read.strayLinks.push(path);
        add({ type: 'link', path, to });
      } else if (found.isDirectory()) {
        add({ type: 'folder', path, ...accessOf(found) });
        for (const name of await namesIn(at)) await visit(posix.join(path, name), depth + 1);
      } else if (found.isFile() || at === '/dev/null') {
        const base64 = (await readBytes(createReadStream(at))).toString('base64');
        add({ type: 'file', path, ...accessOf(found), base64 });
      } else {
        throw new Unsendable(`${subject} is a socket, a pipe or a device`);
      }
    } catch (error) {
      throw unsendable(error, subject);
    }
  };

  await visit('', 0);
  return read;
}
