// Reads and writes a volume as a tar stream, for moves, and computes the digest by which a copy is verified.
import { execFile, spawn } from 'node:child_process';
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { access } from 'node:fs/promises';
import { hostname } from 'node:os';
import { join } from 'node:path';
import { PassThrough, type Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { promisify } from 'node:util';
import type { CopyMethod, TreeDigest } from '../../../shared/protocol/volumes.ts';
import type { DockerClient, VolumeInfo } from '../../docker/client.ts';
import { programEnv } from '../../util/child-env.ts';
import { MOUNT_PATH } from './helper-containers.ts';

/**
 * In effect no deadline: the engine answers only when it has the whole upload, and the manager ends a transfer that
 * stalls.
 */
const UPLOAD_TIMEOUT_MS = 14 * 24 * 3_600_000;
const FLUSH_TIMEOUT_MS = 3_600_000;
const MAX_STDERR_LENGTH = 500;
/**
 * What tar preserves. ACLs travel as extended attributes, with numeric ids. SELinux labels belong to the host, and stay
 * behind.
 */
export const TAR_KEEPS = ['--numeric-owner', '--xattrs', '--xattrs-include=*', '--xattrs-exclude=security.selinux'];

const run = promisify(execFile);

/** A volume that a helper container has mounted. */
export interface OpenVolume {
  api: DockerClient;
  volume: VolumeInfo;
  helperId: string;
  signal: AbortSignal;
}

/** One way to turn a volume into a tar stream and back. */
export interface Archiver {
  /** A `plain` archive has no sparse entries, so equal trees give equal digests. A `compact` one is for sending. */
  read<Result>(
    open: OpenVolume,
    form: 'plain' | 'compact',
    use: (archive: Readable) => Promise<Result>,
  ): Promise<Result>;
  write(open: OpenVolume, archive: Readable): Promise<void>;
}

/**
 * Whether the agent can run GNU tar on the volumes' folders. It must be root on the engine's host, and the engine must
 * not remap users, or the owners on disk would not be those that containers see.
 */
export async function reachesFiles(api: DockerClient): Promise<boolean> {
  const { Name, DockerRootDir, SecurityOptions } = await api.info();
  const isRemapped = SecurityOptions?.some((option) => /name=(userns|rootless)/.test(option));
  if (process.getuid?.() !== 0 || Name !== hostname() || isRemapped) return false;
  const probes = [
    access(join(DockerRootDir, 'volumes')),
    run('tar', [...TAR_KEEPS, '--sort=name', '--version'], { env: programEnv() }),
  ];
  return (await Promise.allSettled(probes)).every(({ status }) => status === 'fulfilled');
}

/**
 * Buffers a child's output for a reader that starts late. When a process exits, Node discards output that nobody has
 * begun to read.
 */
export function bufferedOutput(stdout: Readable): Readable {
  return stdout.pipe(new PassThrough());
}

async function withTar<Result>(
  { api, volume, helperId, signal }: OpenVolume,
  args: string[],
  use: (tar: { stdin: NodeJS.WritableStream; stdout: Readable }) => Promise<Result>,
): Promise<Result> {
  // Finding the helper's folder proves that the agent sees this engine's files, and not another engine's at the same
  // path.
  await access(join((await api.info()).DockerRootDir, 'containers', helperId));
  const all = ['--file=-', `--directory=${volume.Mountpoint}`, '--warning=none', ...TAR_KEEPS, ...args];
  const tar = spawn('tar', all, { env: programEnv(), signal, killSignal: 'SIGKILL' });
  let stderr = '';
  tar.stderr.on('data', (chunk) => {
    stderr = `${stderr}${chunk}`.slice(0, MAX_STDERR_LENGTH);
  });
  const using = use(tar);
  using.catch(() => {
    tar.stdout.destroy();
    tar.kill('SIGKILL');
  });
  const [used, ended] = await Promise.allSettled([using, once(tar, 'close')]);
  // An error about `-` is about tar's pipe, so the real cause is at the pipe's other end.
  if (tar.exitCode !== 0 && stderr && !stderr.startsWith('tar: -:')) throw new Error(stderr.split('\n')[0]);
  if (used.status === 'rejected') throw used.reason;
  if (ended.status === 'rejected') throw ended.reason;
  if (tar.exitCode !== 0) throw new Error(`tar ended with ${tar.exitCode ?? tar.signalCode}`);
  return used.value;
}

/** `files` runs tar on the volume's folder. `engine` goes through the helper container, as `docker cp` does. */
export const ARCHIVERS: Record<CopyMethod, Archiver> = {
  files: {
    read(open, form, use) {
      const args = ['--create', '--format=posix', '--sort=name', '--atime-preserve=system'];
      return withTar(open, [...args, ...(form === 'compact' ? ['--sparse'] : []), '.'], ({ stdout }) =>
        use(bufferedOutput(stdout)),
      );
    },
    write: (open, archive) =>
      withTar(open, ['--extract', '--same-owner', '--same-permissions', '--ignore-zeros'], ({ stdin }) =>
        pipeline(archive, stdin),
      ),
  },
  engine: {
    async read({ api, helperId, signal }, _form, use) {
      const archive = await api.getArchive(helperId, MOUNT_PATH, { signal });
      return use(archive).finally(() => archive.destroy());
    },
    async write({ api, helperId, signal }, archive) {
      // Unpack into the root, so that the archive's first entry gives the volume's own folder its owner and mode.
      await api.putArchive(helperId, '/', archive, { signal, timeoutMs: UPLOAD_TIMEOUT_MS });
    },
  },
};

/**
 * Writes a volume out to its disk, since a copy that was verified from the page cache would not survive a power cut.
 * Only root can open the volume's folder, so another user syncs every file system.
 */
export async function flush({ Mountpoint }: VolumeInfo, signal: AbortSignal): Promise<void> {
  const options = { env: programEnv(), signal, timeout: FLUSH_TIMEOUT_MS };
  await run('sync', ['-f', Mountpoint], options).catch(() => run('sync', [], options));
}

/**
 * The digest of the file tree in a tar stream. It doesn't depend on which program wrote the stream, or on users' names.
 */
export async function digestOf(archive: Readable): Promise<TreeDigest> {
  const entries = (await import('tar-stream')).extract();
  const [tree, extras] = [createHash('sha256'), createHash('sha256')];
  let count = 0;
  const hashAll = async (): Promise<void> => {
    for await (const entry of entries) {
      count++;
      const { name, type, size, linkname, mode, devmajor, devminor, uid, gid, mtime } = entry.header;
      const pax = (entry.header as { pax?: Record<string, string> | null }).pax ?? {};
      const owner = [Number(pax.uid ?? uid), Number(pax.gid ?? gid)];
      const permissions = (mode ?? 0) & 0o7777;
      tree.update(JSON.stringify([name, type, size, linkname, permissions, owner, devmajor, devminor]));
      const attributes = Object.entries(pax).filter(([key]) => key.startsWith('SCHILY.xattr.'));
      extras.update(JSON.stringify([pax.mtime ?? mtime, attributes.sort()]));
      for await (const chunk of entry) tree.update(chunk as Buffer);
    }
  };
  await Promise.all([pipeline(archive, entries), hashAll()]);
  // Even an empty volume has an entry for its own folder. Without this check, two archives that were both lost would
  // match.
  if (count === 0) throw new Error("the volume's archive is empty");
  return { tree: tree.digest('hex'), extras: extras.digest('hex') };
}
