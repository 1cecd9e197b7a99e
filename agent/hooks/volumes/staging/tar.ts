// Turns a tree into a tar stream for a snapshot, and back.
import { createHash } from 'node:crypto';
import { PassThrough, type Readable, Writable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { bufferedOutput, TAR_KEEPS } from '../archives.ts';
import { type Started, startProgram } from './programs.ts';
import { listTree, type Tree } from './trees.ts';

/** With no access or change times in it, an unchanged tree gives the same stream, and a repository stores that once. */
const CREATE = [
  '--create',
  '--format=posix',
  '--sparse',
  '--pax-option=exthdr.name=%d/PaxHeaders/%f,delete=atime,delete=ctime',
];
const FROM_LIST = ['--no-recursion', '--null', '--verbatim-files-from', '--files-from=-'];

/** A failure of tar is thrown even if `use` has read a stream that looked whole. */
export async function readArchive<Result>(
  tree: Tree,
  isInUse: boolean,
  use: (archive: Readable) => Promise<Result>,
  outer: AbortSignal,
): Promise<Result> {
  const { listing } = await listTree(tree, outer);
  // Sorted so that each folder's files follow it directly, which tar needs to restore the folder's time and mode.
  const paths = [...listing.keys()]
    .map((path) => path.replaceAll('/', '\0'))
    .sort()
    .map((path) => `${path.replaceAll('\0', '/')}\0`);
  const failed = new AbortController();
  const { child, ended } = startProgram('tar', ['--file=-', '--warning=none', ...TAR_KEEPS, ...CREATE, ...FROM_LIST], {
    cwd: tree.folder,
    stdio: 'pipe',
    signal: AbortSignal.any([outer, failed.signal]),
    isTolerated: (_code, complaints) =>
      isInUse && complaints.every((line) => /No such file|Exiting with failure/.test(line)),
  });
  child.stdin?.end(paths.join(''), 'latin1');
  const archive = child.stdout ? bufferedOutput(child.stdout) : new PassThrough();
  const [result] = await Promise.all([use(archive), ended]).finally(() => {
    failed.abort();
    archive.destroy();
  });
  return result;
}

/** Pipes an archive into tar. A failure of tar itself is the one that is reported. */
async function feed(archive: Readable, { child, ended }: Started): Promise<void> {
  const fed = pipeline(archive, child.stdin ?? new Writable());
  fed.catch(() => undefined);
  await ended;
  await fed;
}

/** A digest of the contents of an archive's files, with their holes filled in. */
async function contentsOf(archive: Readable, signal: AbortSignal): Promise<string> {
  const tar = startProgram('tar', ['--extract', '--to-stdout', '--ignore-zeros', '--file=-'], {
    stdio: 'pipe',
    signal,
  });
  const digest = createHash('sha256');
  tar.child.stdout?.on('data', (chunk: Buffer) => digest.update(chunk));
  await feed(archive, tar);
  return digest.digest('hex');
}

/** Unpacks an archive into an empty folder, reads the files back, and throws if they differ from the archive's. */
export async function unpackArchive(archive: Readable, to: Tree, outer: AbortSignal): Promise<void> {
  const failed = new AbortController();
  const signal = AbortSignal.any([outer, failed.signal]);
  const branch = (): Readable => {
    const each = new PassThrough();
    archive.on('error', (error) => each.destroy(error));
    return archive.pipe(each);
  };
  const args = [
    '--extract',
    '--file=-',
    '--ignore-zeros',
    '--same-owner',
    '--same-permissions',
    '--warning=none',
    ...TAR_KEEPS,
  ];
  const [sent] = await Promise.all([
    contentsOf(branch(), signal),
    feed(branch(), startProgram('tar', args, { cwd: to.folder, stdio: ['pipe', 'ignore', 'pipe'], signal })),
  ]).finally(() => failed.abort());
  const written = await readArchive(to, false, (own) => contentsOf(own, outer), outer);
  if (written !== sent) throw new Error("the files that were written differ from the snapshot's");
}
