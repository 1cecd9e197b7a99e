// Everything that staging asks of the host's files and processes. The simulator replaces it.
import { mkdir, readdir, rename, rm, stat, statfs } from 'node:fs/promises';
import type { Readable } from 'node:stream';
import { hasCode, readFileIfThere, writePrivateFile } from '../../../../shared/util/fs.ts';
import type { DockerClient } from '../../../docker/client.ts';
import { reachesFiles } from '../archives.ts';
import { pathIn } from '../disk.ts';
import { isOwnFolder, OWN_FOLDERS } from '../own-folders.ts';
import { mappedInodes, type Process, thawLeftovers, whileFrozen } from './freezer.ts';
import { copyLocally, hasReflinks, type LocalPass } from './local-pass.ts';
import { runProgram } from './programs.ts';
import { type Channel, receiveChanges, sendChanges } from './remote-pass.ts';
import { KEEPS } from './rsync.ts';
import { readArchive, unpackArchive } from './tar.ts';
import { changesIn, listTree, type Stamps, type Tree } from './trees.ts';

export interface Room {
  freeBytes: number;
  totalBytes: number;
  hasReflinks: boolean;
}

export interface Files {
  /** Why this host can't copy in passes, with the remedy. */
  obstacle(api: DockerClient): Promise<string | undefined>;
  /** A tree that is missing has no files. Counting stops soon after `limitBytes`. */
  sizeOf(
    tree: Tree,
    signal?: AbortSignal,
    limitBytes?: number,
  ): Promise<{ bytes: number; hasFiles: boolean; isLink: boolean }>;
  roomIn(folder: string): Promise<Room>;
  exists(path: string): Promise<boolean>;
  makeFolder(path: string, mode?: number): Promise<void>;
  remove(path: string): Promise<void>;
  rename(from: string, to: string): Promise<void>;
  /** Renames what is in a tree into another folder, which gets its owner, mode and attributes. It can be repeated. */
  moveEntries(from: Tree, to: string): Promise<void>;
  /** Removes the folders that have no file in or below them. */
  removeEmptyFolders(tree: Tree): Promise<void>;
  read(file: string): Promise<string | undefined>;
  /** Atomic and durable. */
  write(file: string, text: string): Promise<void>;
  /** Writes out the file system that holds the folder. */
  flush(folder: string): Promise<void>;
  copy(pass: LocalPass): Promise<Stamps | undefined>;
  send(pass: Omit<LocalPass, 'to'>, channel: Channel): Promise<Stamps | undefined>;
  receive(to: string, channel: Channel, onUnknownBase: () => void, signal: AbortSignal): Promise<void>;
  readArchive(
    tree: Tree,
    isInUse: boolean,
    use: (archive: Readable) => Promise<void>,
    signal: AbortSignal,
  ): Promise<void>;
  unpackArchive(archive: Readable, to: Tree, signal: AbortSignal): Promise<void>;
  mappedInodes(processes: Process[]): Promise<Set<string>>;
  whileFrozen(processes: Process[], limitMs: number, work: (thawed: AbortSignal) => Promise<void>): Promise<void>;
  thawLeftovers(): Promise<void>;
}

function exists(path: string | Buffer): Promise<boolean> {
  return stat(path).then(
    () => true,
    (error: unknown) => (hasCode(error, 'ENOENT', 'ENOTDIR') ? false : Promise.reject(error)),
  );
}

async function moveEntries({ folder, only }: Tree, to: string): Promise<void> {
  if (only) return (await exists(`${folder}/${only}`)) ? rename(`${folder}/${only}`, `${to}/${only}`) : undefined;
  const { mtimeNs } = await stat(folder, { bigint: true });
  await runProgram('rsync', [...KEEPS, '--exclude=/*', `${folder}/`, `${to}/`]);
  for (const name of await readdir(folder, 'latin1'))
    if (!isOwnFolder(name)) await rename(pathIn(folder, name), pathIn(to, name));
  await runProgram('touch', [
    '-m',
    '-d',
    `@${String(mtimeNs)
      .padStart(10, '0')
      .replace(/\d{9}$/, '.$&')}`,
    to,
  ]);
}

export const hostFiles: Files = {
  async obstacle(api) {
    if (!(await reachesFiles(api))) return "the agent can't reach Docker's files as root with GNU tar";
    return runProgram('rsync', ['--version']).then(
      () => undefined,
      () => 'rsync is not installed',
    );
  },
  async sizeOf(tree, signal, limitBytes) {
    if (!(await exists(tree.folder))) return { bytes: 0, hasFiles: false, isLink: false };
    const { listing, bytes } = await listTree(tree, signal, limitBytes);
    const types = new Set(Array.from(listing.values(), ({ type }) => type));
    return {
      bytes,
      hasFiles: [...types].some((type) => type !== 'd'),
      isLink: tree.only !== undefined && types.has('l'),
    };
  },
  async roomIn(folder) {
    const { bavail, blocks, bsize } = await statfs(folder);
    return { freeBytes: bavail * bsize, totalBytes: blocks * bsize, hasReflinks: await hasReflinks(folder) };
  },
  exists,
  makeFolder: async (path, mode) => void (await mkdir(path, { recursive: true, mode })),
  remove: (path) => rm(path, { recursive: true, force: true }),
  rename,
  moveEntries,
  async removeEmptyFolders({ folder, only }) {
    const own = OWN_FOLDERS.flatMap((pattern) => ['-not', '-path', `./${pattern}`]);
    const start = only ? [`./${only}`] : ['.', '-mindepth', '1'];
    await runProgram('find', [...start, ...own, '-type', 'd', '-empty', '-delete'], {
      cwd: folder,
      isTolerated: () => only !== undefined,
    });
  },
  read: readFileIfThere,
  write: writePrivateFile,
  flush: async (folder) => void (await runProgram('sync', ['-f', folder])),
  copy: copyLocally,
  async send({ from, before, mapped, isInUse, signal }, channel) {
    return sendChanges(
      { from, changes: await changesIn(from, before, mapped, signal), before, isInUse },
      channel,
      signal,
    );
  },
  receive: receiveChanges,
  readArchive,
  unpackArchive,
  mappedInodes,
  whileFrozen,
  thawLeftovers,
};
