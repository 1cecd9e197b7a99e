// Packs local files as a tar stream and unpacks one, for `berth cp`.
import { createReadStream, createWriteStream } from 'node:fs';
import {
  chmod,
  lchown,
  link,
  lstat,
  lutimes,
  mkdir,
  readdir,
  readlink,
  rename,
  rm,
  stat,
  symlink,
} from 'node:fs/promises';
import { dirname, join, posix } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { extract, type Header, type Pack, pack } from 'tar-stream';

export interface CopyOptions {
  /** Keeps owners. Otherwise files belong to root in a container, and to this user here. */
  archive?: boolean | undefined;
  /** If the source itself is a symbolic link, what it leads to is copied. */
  followLink?: boolean | undefined;
}

async function packEntry(archive: Pack, path: string, name: string, options: CopyOptions): Promise<void> {
  const found = await (options.followLink ? stat : lstat)(path);
  const owner = options.archive ? { uid: found.uid, gid: found.gid } : {};
  const header = { name, mode: found.mode & 0o7777, mtime: found.mtime, ...owner };
  if (found.isFile()) await pipeline(createReadStream(path), archive.entry({ ...header, size: found.size }));
  else if (found.isSymbolicLink()) archive.entry({ ...header, type: 'symlink', linkname: await readlink(path) });
  else if (found.isDirectory()) {
    // `.` is the folder that is copied into, which keeps its own owner and mode.
    if (name !== '.') archive.entry({ ...header, type: 'directory' });
    for (const child of await readdir(path))
      await packEntry(archive, join(path, child), posix.join(name, child), { ...options, followLink: false });
  }
}

/** A tar stream with `path` under the name `name`. Sockets, pipes and devices are left out. */
export function packPath(path: string, name: string, options: CopyOptions): Pack {
  const archive = pack();
  packEntry(archive, path, name, options).then(
    () => archive.finalize(),
    (error: Error) => archive.destroy(error),
  );
  return archive;
}

/**
 * Unpacks a container's tar stream into an empty folder. Each entry has to lie in a folder that the stream has made, so
 * that no name and no link can lead out of it.
 */
export async function unpack(stream: AsyncIterable<Buffer>, folder: string, options: CopyOptions): Promise<void> {
  const entries = extract();
  const [folders, files] = [new Map<string, Header>(), new Set<string>()];
  const finish = async (
    path: string,
    { type, mode = 0o644, uid = 0, gid = 0, mtime = new Date() }: Header,
  ): Promise<void> => {
    if (options.archive) await lchown(path, uid, gid);
    if (type !== 'symlink') await chmod(path, mode & (options.archive ? 0o7777 : 0o777));
    await lutimes(path, mtime, mtime);
  };
  const write = async (): Promise<void> => {
    for await (const entry of entries) {
      const { header } = entry;
      const path = join(folder, header.name.replace(/\/$/, ''));
      if (path !== folder && dirname(path) !== folder && !folders.has(dirname(path)))
        throw new Error(`the archive has a stray entry, ${header.name}`);
      if (path === folder) entry.resume();
      else if (header.type === 'file') {
        await pipeline(entry, createWriteStream(path, { flags: 'wx', mode: 0o600 }));
        await finish(path, header);
        files.add(path);
      } else {
        entry.resume();
        const source = join(folder, header.linkname ?? '');
        if (header.type === 'directory') await mkdir(path).then(() => folders.set(path, header));
        if (header.type === 'symlink') await symlink(header.linkname ?? '', path).then(() => finish(path, header));
        if (header.type === 'link' && files.has(source)) await link(source, path);
      }
    }
  };
  await Promise.all([pipeline(stream, entries), write()]);
  // Folders come last, and stay writable so that they can be moved into place.
  for (const [path, header] of [...folders].reverse())
    await finish(path, { ...header, mode: (header.mode ?? 0) | 0o700 });
}

/** Moves a file or a folder into place. A folder is merged with one that is there, and never replaces a file. */
export async function moveInto(source: string, target: string): Promise<void> {
  const [from, to] = await Promise.all([lstat(source), lstat(target).catch(() => undefined)]);
  if (to && from.isDirectory() !== to.isDirectory())
    throw new Error(`${target} is there already, and is ${to.isDirectory() ? '' : 'not '}a folder`);
  if (!to?.isDirectory()) return rename(source, target);
  for (const child of await readdir(source)) await moveInto(join(source, child), join(target, child));
  await rm(source, { recursive: true });
}
