// Packs, unpacks, copies and removes the program's files, with the system's tools.
import { type ChildProcess, type ChildProcessWithoutNullStreams, execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdir } from 'node:fs/promises';
import { pipeline as chain, Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { pipeline } from 'node:stream/promises';
import { promisify } from 'node:util';
import { constants, createGunzip, createGzip } from 'node:zlib';

/** A failure anywhere in a chain of streams also fails its last, whose reader reports it. */
const READER_REPORTS = (): void => undefined;

/** The files are their new owner's, and as new as the copy, whatever the archive says. */
const EXTRACT = ['-x', '-o', '-m', '-f', '-'];

function tarEnv(): NodeJS.ProcessEnv {
  return { PATH: process.env.PATH, LC_ALL: 'C' };
}

/** Rejects with tar's first complaint if it fails. */
function endOf(child: ChildProcess & { stderr: Readable }): Promise<void> {
  const ended = Promise.all([once(child, 'close'), text(child.stderr)]).then(([[code], complaints]) => {
    if (code !== 0) throw new Error(complaints.split('\n')[0] || `tar ended with ${code}`);
  });
  ended.catch(() => undefined);
  return ended;
}

interface Tar {
  child: ChildProcessWithoutNullStreams;
  ended: Promise<void>;
}

function tar(args: string[]): Tar {
  const child = spawn('tar', args, { env: tarEnv() });
  child.stdin.on('error', () => undefined);
  return { child, ended: endOf(child) };
}

function startPacking(root: string, files: string[]): Tar {
  const packing = tar(['-c', '-f', '-', '-C', root, '-T', '-']);
  packing.child.stdin.end(files.map((file) => `${file}\n`).join(''));
  return packing;
}

async function* archiveOf(root: string, files: string[]): AsyncGenerator<Buffer> {
  const { child, ended } = startPacking(root, files);
  yield* child.stdout;
  await ended;
}

async function extract(archive: AsyncIterable<Uint8Array>, folder: string, flags: string[] = []): Promise<void> {
  await mkdir(folder, { recursive: true });
  const { child, ended } = tar([...EXTRACT, '-C', folder, ...flags]);
  let unread: unknown;
  async function* source(): AsyncGenerator<Uint8Array> {
    try {
      yield* archive;
    } catch (error) {
      unread = error;
    }
  }
  // If tar ends early, the pipe breaks, and tar's own complaint is the cause.
  await pipeline(Readable.from(source()), child.stdin).catch(() => undefined);
  const complaint = await ended.catch((error: unknown) => error);
  if (unread ?? complaint) throw unread ?? complaint;
}

/** A gzipped tar stream of these files. It is made for each download, so speed counts for more than size. */
export function pack(root: string, files: string[]): Readable {
  return chain(Readable.from(archiveOf(root, files)), createGzip({ level: constants.Z_BEST_SPEED }), READER_REPORTS);
}

/** Unpacks a gzipped tar stream. `flags` are for tar. */
export function unpack(packed: Readable, folder: string, flags?: string[]): Promise<void> {
  return extract(chain(packed, createGunzip(), READER_REPORTS), folder, flags);
}

/** One tar writes straight to the other. Passing the bytes on would leave a daemon several MiB larger for good. */
export async function copyFiles(root: string, files: string[], folder: string): Promise<void> {
  await mkdir(folder, { recursive: true });
  const { child, ended } = startPacking(root, files);
  const extracting = spawn('tar', [...EXTRACT, '-C', folder], {
    env: tarEnv(),
    stdio: [child.stdout, 'ignore', 'pipe'],
  });
  child.stdout.destroy();
  // If the second tar ends early, the pipe breaks, and its complaint is the cause.
  await endOf(extracting);
  await ended;
}

/** Writes a folder's files to the disk. A folder that is renamed before that may be empty after a power cut. */
export async function flush(folder: string): Promise<void> {
  await promisify(execFile)('sync', ['-f', folder]);
}

/** Node's own `rm` would queue thousands of calls at once, and a daemon's other work on files would wait behind them. */
export async function removeFolder(folder: string): Promise<void> {
  await promisify(execFile)('rm', ['-rf', '--', folder]);
}
