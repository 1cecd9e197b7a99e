// Lists a tree of files, and finds the files whose content may have changed since an earlier pass.
import { posix } from 'node:path';
import { OWN_FOLDERS } from '../own-folders.ts';
import { startProgram } from './programs.ts';

/**
 * A file that changed this shortly before a pass is compared again in the next. Two writes can share a timestamp, and a
 * write sets the time before its data lands.
 */
const RECENT_MS = 2000;

export interface Tree {
  folder: string;
  /** The tree is this one file of the folder. */
  only?: string | undefined;
  exclude?: string[] | undefined;
}

export interface Entry {
  /** As in `find -type`: `f` is a plain file and `d` a folder. */
  type: string;
  inode: string;
  links: number;
  changedAtMs: number;
  /** Differs once the file has been written to or replaced, except by a write through an existing memory map. */
  stamp: string;
}

/** By path, as `./a/b`. A path is its bytes read as Latin-1, since a file's name need not be UTF-8. */
export type Listing = Map<string, Entry>;
/** The stamps of the files that a pass is known to have copied as they are. */
export type Stamps = Map<string, string>;

/** The patterns in rsync's form, in which only a slash at the start ties a pattern to the top. */
export function excludesOf({ exclude = [] }: Tree): string[] {
  return [...OWN_FOLDERS, ...exclude].map((pattern) => (/\/./.test(pattern) ? posix.join('/', pattern) : pattern));
}

const literal = (text: string): string => text.replace(/[.+^$(){}|[\]\\]/g, '\\$&');

function testFor(pattern: string): string[] {
  const body = literal(pattern.replace(/\/$/, '')).replaceAll('*', '[^/]*').replaceAll('?', '[^/]');
  return [
    '-regex',
    pattern.startsWith('/') ? `\\.${body}` : `.*/${body}`,
    ...(pattern.endsWith('/') ? ['-type', 'd'] : []),
  ];
}

/** Never follows a symbolic link. `bytes` is the room that the tree takes, and listing stops once it is past the limit. */
export async function listTree(
  tree: Tree,
  signal?: AbortSignal,
  limitBytes = Infinity,
): Promise<{ listing: Listing; bytes: number }> {
  const pruned = excludesOf(tree).flatMap((pattern) => [...testFor(pattern), '-prune', '-o']);
  const format = ['-printf', '%y %i %n %k %C@ %T@ %s %p\\0'];
  const args = [tree.only ? `./${tree.only}` : '.', '-regextype', 'posix-extended', ...pruned, ...format];
  const listing: Listing = new Map();
  const linked = new Set<string>();
  let [bytes, rest] = [0, ''];
  const { child, ended } = startProgram('find', args, {
    cwd: tree.folder,
    stdio: ['ignore', 'pipe', 'pipe'],
    signal,
    isTolerated: (_code, complaints) => complaints.every((line) => /No such file|Not a directory/.test(line)),
  });
  for await (const chunk of child.stdout?.setEncoding('latin1') ?? []) {
    const lines = `${rest}${chunk}`.split('\0');
    rest = lines.pop() ?? '';
    for (const line of lines) {
      const [type = '', inode = '', links, kib, changed, ...more] = line.split(' ');
      const stamp = [inode, changed, ...more.splice(0, 2)].join(' ');
      listing.set(more.join(' '), { type, inode, links: Number(links), changedAtMs: Number(changed) * 1000, stamp });
      if (!linked.has(inode)) bytes += Number(kib) * 1024;
      if (type === 'f' && links !== '1') linked.add(inode);
    }
    if (bytes > limitBytes) return { listing, bytes };
  }
  await ended;
  return { listing, bytes };
}

export interface Changes {
  listing: Listing;
  /** The files whose content has to be compared. */
  changed: string[];
  /** What the next pass may rely on, once this one has copied `changed`. */
  stamps: Stamps;
}

/**
 * `mapped` gives the inodes that a writer has mapped into its memory. Such a file can change with no new timestamp, as
 * LMDB's does, so its content is compared in this pass and in the next.
 */
export async function changesIn(
  tree: Tree,
  before: Stamps | undefined,
  mapped: () => Promise<Set<string>>,
  signal: AbortSignal,
): Promise<Changes> {
  // In this order: a map that is made after the look at the maps sets the file's time at its first write.
  const recentMs = Date.now() - RECENT_MS;
  const inodes = await mapped();
  const { listing } = await listTree(tree, signal);
  const [changed, stamps]: [string[], Stamps] = [[], new Map()];
  for (const [path, { type, inode, stamp, changedAtMs }] of listing) {
    if (type !== 'f') continue;
    if (before?.get(path) !== stamp || inodes.has(inode)) changed.push(path);
    if (!inodes.has(inode) && changedAtMs < recentMs) stamps.set(path, stamp);
  }
  return { listing, changed, stamps };
}
