import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { access } from 'node:fs/promises';
import { hostname } from 'node:os';
import { join } from 'node:path';
import { PassThrough, type Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { promisify } from 'node:util';
import type { CopyMethod } from '../../../shared/protocol/volumes.ts';
import type { DockerClient, VolumeInfo } from '../../docker/client.ts';
import { programEnv } from '../../util/child-env.ts';
import { MOUNT_PATH } from './helper.ts';

/** The engine answers an upload when it has all of it. A transfer that stalls is ended by the manager. */
const UPLOAD_TIMEOUT_MS = 14 * 24 * 3_600_000;
const FLUSH_TIMEOUT_MS = 3_600_000;
const MAX_COMPLAINT_LENGTH = 500;
/** ACLs are among the attributes, by number. An SELinux label belongs to the host. */
const TAR_KEEPS = ['--numeric-owner', '--xattrs', '--xattrs-include=*', '--xattrs-exclude=security.selinux'];

const run = promisify(execFile);

export interface OpenVolume {
  api: DockerClient;
  volume: VolumeInfo;
  helperId: string;
  signal: AbortSignal;
}

/** A volume as a tar stream, and back. */
export interface Archiver {
  /** `plain` has no sparse entries, so that equal trees read the same. */
  read<Result>(
    open: OpenVolume,
    form: 'plain' | 'compact',
    use: (archive: Readable) => Promise<Result>,
  ): Promise<Result>;
  write(open: OpenVolume, archive: Readable): Promise<void>;
}

/** Where users are remapped, the owners on disk are not the ones that containers see. */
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

/** When a process exits, Node throws away the output that nobody has begun to read. This keeps it for a late reader. */
export function keptOutput(stdout: Readable): Readable {
  return stdout.pipe(new PassThrough());
}

async function withTar<Result>(
  { api, volume, helperId, signal }: OpenVolume,
  args: string[],
  use: (tar: { stdin: NodeJS.WritableStream; stdout: Readable }) => Promise<Result>,
): Promise<Result> {
  // Proves that the folder is this engine's, and not one of the same name beside the agent.
  await access(join((await api.info()).DockerRootDir, 'containers', helperId));
  const all = ['--file=-', `--directory=${volume.Mountpoint}`, '--warning=none', ...TAR_KEEPS, ...args];
  const tar = spawn('tar', all, { env: programEnv(), signal, killSignal: 'SIGKILL' });
  let complaint = '';
  tar.stderr.on('data', (chunk) => {
    complaint = `${complaint}${chunk}`.slice(0, MAX_COMPLAINT_LENGTH);
  });
  const using = use(tar);
  using.catch(() => {
    tar.stdout.destroy();
    tar.kill('SIGKILL');
  });
  const [used, ended] = await Promise.allSettled([using, once(tar, 'close')]);
  // Trouble with `-` is that of whoever held the other end.
  if (tar.exitCode !== 0 && complaint && !complaint.startsWith('tar: -:')) throw new Error(complaint.split('\n')[0]);
  if (used.status === 'rejected') throw used.reason;
  if (ended.status === 'rejected') throw ended.reason;
  if (tar.exitCode !== 0) throw new Error(`tar ended with ${tar.exitCode ?? tar.signalCode}`);
  return used.value;
}

export const ARCHIVERS: Record<CopyMethod, Archiver> = {
  files: {
    read(open, form, use) {
      const args = ['--create', '--format=posix', '--sort=name', '--atime-preserve=system'];
      return withTar(open, [...args, ...(form === 'compact' ? ['--sparse'] : []), '.'], ({ stdout }) =>
        use(keptOutput(stdout)),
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
      // Into the root, so that the archive's first entry gives the volume's own folder its owner and mode.
      await api.putArchive(helperId, '/', archive, { signal, timeoutMs: UPLOAD_TIMEOUT_MS });
    },
  },
};

/** A copy that is verified from the page cache would not outlast a power cut. Only root may name the folder. */
export async function flush({ Mountpoint }: VolumeInfo, signal: AbortSignal): Promise<void> {
  const options = { env: programEnv(), signal, timeout: FLUSH_TIMEOUT_MS };
  await run('sync', ['-f', Mountpoint], options).catch(() => run('sync', [], options));
}
