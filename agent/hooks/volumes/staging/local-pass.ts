// One pass between two folders of a node. Changed files are cloned, or else patched block by block, and rsync then does
// the rest: new and deleted files, links, owners, modes and attributes.
import { constants, copyFile, type FileHandle, mkdir, open, rm, writeFile } from 'node:fs/promises';
import { posix } from 'node:path';
import { hasCode } from '../../../../shared/util/fs.ts';
import { pathIn } from '../disk.ts';
import { runProgram } from './programs.ts';
import { isPartial, rsyncArgs } from './rsync.ts';
import { changesIn, type Listing, listTree, type Stamps, type Tree } from './trees.ts';

const READ_BYTES = 2 ** 21;
const BLOCK_BYTES = 2 ** 15;
const FILES_AT_ONCE = 3;

export interface LocalPass {
  from: Tree;
  to: string;
  before: Stamps | undefined;
  mapped(): Promise<Set<string>>;
  /** The tree is being written to, so a file that can't be copied is no error. */
  isInUse: boolean;
  signal: AbortSignal;
}

/** Whether the folder's file system can clone files, as btrfs and XFS can. */
export async function hasReflinks(folder: string): Promise<boolean> {
  const [original, clone] = [`${folder}/probe`, `${folder}/probe-clone`];
  await writeFile(original, 'probe');
  const isCloned = await copyFile(original, clone, constants.COPYFILE_FICLONE_FORCE).then(
    () => true,
    () => false,
  );
  for (const file of [original, clone]) await rm(file, { force: true });
  return isCloned;
}

/** Writes only the blocks that differ, which spares the disk and leaves holes as they are. */
async function patch(
  source: FileHandle,
  size: number,
  path: Buffer,
  [ours, theirs]: [Buffer, Buffer],
  signal: AbortSignal,
): Promise<void> {
  const copy = await open(path, 'r+');
  try {
    await copy.truncate(size);
    for (let position = 0; position < size; position += READ_BYTES) {
      signal.throwIfAborted();
      const length = Math.min(READ_BYTES, size - position);
      const [{ bytesRead }] = await Promise.all([
        source.read(ours, 0, length, position),
        copy.read(theirs, 0, length, position),
      ]);
      const differs = (at: number): boolean => {
        const end = Math.min(at + BLOCK_BYTES, bytesRead);
        return at < end && ours.compare(theirs, at, end, at, end) !== 0;
      };
      for (let at = 0; at < bytesRead; at += BLOCK_BYTES) {
        let start = at;
        while (differs(at)) at += BLOCK_BYTES;
        // A write can be short when the disk fills up. The next one then fails.
        for (const end = Math.min(at, bytesRead); start < end; )
          start += (await copy.write(ours, start, end - start, position + start)).bytesWritten;
      }
    }
  } finally {
    await copy.close();
  }
}

/** Whether a file can be created at `path` with no symbolic link of an earlier pass leading it out of the copy. */
function isFree(staged: Listing, path: string): boolean {
  if (staged.has(path)) return false;
  for (let above = posix.dirname(path); above !== '.'; above = posix.dirname(above))
    if ((staged.get(above)?.type ?? 'd') !== 'd') return false;
  return true;
}

/** Gives the stamps for the next pass. */
export async function copyLocally({
  from,
  to,
  before,
  mapped,
  isInUse,
  signal,
}: LocalPass): Promise<Stamps | undefined> {
  const [{ listing, changed, stamps }, { listing: staged }, canClone] = await Promise.all([
    changesIn(from, before, mapped, signal),
    listTree({ folder: to }, signal),
    hasReflinks(posix.dirname(to)),
  ]);

  async function refresh(path: string, buffers: [Buffer, Buffer]): Promise<void> {
    const [target, copy] = [pathIn(to, path), staged.get(path)];
    // Writing to a file with several names would change the others too, which may no longer be links to it.
    if (copy?.type === 'f' && copy.links > 1) return rm(target);
    if (copy?.type !== 'f' && !(canClone && isFree(staged, path))) return;
    const flags = constants.O_RDONLY | constants.O_NOFOLLOW | constants.O_NONBLOCK;
    const source = await open(pathIn(from.folder, path), flags).catch((error: unknown) => {
      if (!isInUse || !hasCode(error, 'ENOENT', 'ELOOP', 'ENOTDIR', 'ENXIO')) throw error;
    });
    try {
      const found = await source?.stat({ bigint: true });
      // The file was replaced since the listing, perhaps by a link out of the tree.
      if (!source || !found?.isFile() || String(found.ino) !== listing.get(path)?.inode) {
        stamps.delete(path);
        return await rm(target, { force: true });
      }
      if (!canClone) return await patch(source, Number(found.size), target, buffers, signal);
      await mkdir(pathIn(to, posix.dirname(path)), { recursive: true });
      // rsync copies what can't be cloned.
      await copyFile(`/proc/self/fd/${source.fd}`, target, constants.COPYFILE_FICLONE_FORCE).catch(() =>
        rm(target, { force: true }),
      );
    } finally {
      await source?.close();
    }
  }

  const queue = changed.values();
  const outcomes = await Promise.allSettled(
    Array.from({ length: Math.min(FILES_AT_ONCE, changed.length) }, async () => {
      const buffers: [Buffer, Buffer] = [Buffer.allocUnsafe(READ_BYTES), Buffer.allocUnsafe(READ_BYTES)];
      for (const path of queue) {
        signal.throwIfAborted();
        await refresh(path, buffers);
      }
    }),
  );
  for (const outcome of outcomes) if (outcome.status === 'rejected') throw outcome.reason;
  const args = [...rsyncArgs(from), '--size-only', `${from.folder}/`, `${to}/`];
  const code = await runProgram('rsync', args, { signal, isTolerated: (...end) => isInUse && isPartial(...end) });
  // 23 may leave a new file half written, at its full size.
  return code === 23 ? before : stamps;
}
