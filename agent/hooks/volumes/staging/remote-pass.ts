// One pass between two nodes, by rsync through the manager. rsync alone goes by sizes and times, which can miss a change.
// So the sender first lists the files that may have changed, and the receiver gives its copies of those a wrong time.
import { lutimes, rm, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { Duplex, finished, type Readable, type Writable } from 'node:stream';
import { pathIn } from '../disk.ts';
import { type Started, startProgram } from './programs.ts';
import { isPartial, rsyncArgs } from './rsync.ts';
import { type Changes, listTree, type Stamps, type Tree } from './trees.ts';

/** In seconds. Files often have the time 0 or 1, and none has this one. */
const WRONG_TIME = 7_654_321.123;

/** The two directions of a connection to the other node. */
export interface Channel {
  input: Readable;
  output: Writable;
}

/** Joins a program's streams to the channel until the program ends. It ends the program if the channel is or gets broken. */
async function relay(
  { input, output }: Channel,
  stdin: Writable,
  stdout: Readable,
  { ended, kill }: Started,
): Promise<number> {
  finished(input, { writable: false }, (error) => error && kill());
  input.pipe(stdin.on('error', () => undefined));
  stdout.on('error', () => undefined).pipe(output);
  return ended;
}

/** Gives the stamps for the next pass, or `before` if this one may have left a file half written. */
export async function sendChanges(
  pass: { from: Tree; changes: Changes; before: Stamps | undefined; isInUse: boolean },
  channel: Channel,
  signal: AbortSignal,
): Promise<Stamps | undefined> {
  const { from, changes, before, isInUse } = pass;
  channel.output.write(
    `${before ? 'some' : 'all'}\0${changes.changed.map((path) => `${path}\0`).join('')}\0`,
    'latin1',
  );
  const rsync = startProgram(
    'rsync',
    [...rsyncArgs(from), '--no-whole-file', `${from.folder}/`, 'rsync://peer/copy/'],
    {
      stdio: ['ignore', 'ignore', 'pipe', 'pipe'],
      env: { RSYNC_CONNECT_PROG: 'exec 2>&-; cat <&3 & exec cat >&3' },
      signal,
      isTolerated: (...end) => isInUse && isPartial(...end),
    },
  );
  const socket = rsync.child.stdio[3];
  if (!(socket instanceof Duplex)) throw new Error('rsync has no connection');
  rsync.child.once('exit', () => socket.end());
  return (await relay(channel, socket, socket, rsync)) === 23 ? before : changes.stamps;
}

/** Reads names up to an empty one, and leaves the rest of the stream unread. */
async function readNames(input: Readable): Promise<string[]> {
  const chunks: Buffer[] = [];
  for await (const chunk of input.iterator({ destroyOnReturn: false })) {
    const joint = Buffer.concat([chunks.at(-1)?.subarray(-1) ?? Buffer.from('-'), chunk]);
    const end = joint.indexOf('\0\0') + 1;
    chunks.push(end > 0 ? chunk.subarray(0, end) : chunk);
    if (end === 0) continue;
    input.unshift(chunk.subarray(end));
    return Buffer.concat(chunks).toString('latin1').split('\0').slice(0, -2);
  }
  throw new Error('the transfer was cut short');
}

/** `onUnknownBase` is called before anything is written, if the sender doesn't know what the folder holds. */
export async function receiveChanges(
  to: string,
  channel: Channel,
  onUnknownBase: () => void,
  signal: AbortSignal,
): Promise<void> {
  const [[scope, ...changed], { listing }] = await Promise.all([
    readNames(channel.input),
    listTree({ folder: to }, signal),
  ]);
  if (scope !== 'some') onUnknownBase();
  for (const path of changed) {
    const copy = listing.get(path);
    if (copy?.type !== 'f') continue;
    // Writing to a file with several names would change the others too, which may no longer be links to it.
    await (copy.links > 1 ? rm(pathIn(to, path)) : lutimes(pathIn(to, path), WRONG_TIME, WRONG_TIME));
  }
  // As a daemon, rsync is locked into the folder, whatever the other node sends. The folder is given as an open
  // file, since the config's syntax can't quote a path.
  const config = join(dirname(to), 'rsyncd.conf');
  const settings = [
    'use chroot = yes',
    'reverse lookup = no',
    'log file = /dev/null',
    '[copy]',
    'path = /proc/self/fd/3',
  ];
  const rules = [
    'uid = 0',
    'gid = 0',
    'read only = no',
    'write only = yes',
    'numeric ids = yes',
    'munge symlinks = no',
  ];
  await writeFile(config, `${[...settings, ...rules].join('\n')}\n`);
  const script = 'exec rsync --server --daemon --config="$1" . 3<"$2"';
  const rsync = startProgram('sh', ['-c', script, 'sh', config, to], { stdio: 'pipe', signal, isTolerated: isPartial });
  const { stdin, stdout } = rsync.child;
  if (stdin && stdout) await relay(channel, stdin, stdout, rsync);
}
