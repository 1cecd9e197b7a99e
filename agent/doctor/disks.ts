import { statfs } from 'node:fs/promises';
import type { Finding } from '../../shared/protocol/doctor.ts';
import { formatBytes } from '../../shared/util/quantity.ts';
import type { EngineInfo } from '../docker/client.ts';
import { finding } from '../util/finding.ts';
import { HostFiles } from '../util/host-files.ts';

const LEAST_FREE_BYTES = 1024 ** 3;

/** The parts of `/info` that say where the engine keeps things. */
type StorageInfo = Pick<EngineInfo, 'DockerRootDir' | 'DriverStatus' | 'Containerd'>;

/**
 * With the containerd image store, images and containers' own files are in containerd's folder, wherever `data-root` is.
 * Only a containerd that Docker has started itself keeps them below that.
 */
export async function engineFolders(info: StorageInfo, files: HostFiles): Promise<string[]> {
  const hasStore = info.DriverStatus?.some(([, value]) => value === 'io.containerd.snapshotter.v1');
  const isHosts = /^(\/var)?\/run\/containerd\//.test(info.Containerd?.Address ?? '');
  if (!hasStore || !isHosts) return [info.DockerRootDir];
  const config = await files.text('/etc/containerd/config.toml').catch(() => undefined);
  const [topLevel = ''] = (config ?? '').split(/^\s*\[/m);
  return [info.DockerRootDir, /^\s*root\s*=\s*["'](.+?)["']/m.exec(topLevel)?.[1] ?? '/var/lib/containerd'];
}

/** The folders of a remote or rootless engine can't be looked at. */
export async function diskFindings(info: StorageInfo): Promise<Finding[]> {
  const disks: { folder: string; freeBytes: number }[] = [];
  for (const folder of await engineFolders(info, new HostFiles('/'))) {
    const disk = await statfs(folder).catch(() => undefined);
    if (disk) disks.push({ folder, freeBytes: disk.bavail * disk.bsize });
  }
  const [fullest] = disks.sort((a, b) => a.freeBytes - b.freeBytes);
  if (!fullest) return [];
  const { folder, freeBytes } = fullest;
  const problem = freeBytes < LEAST_FREE_BYTES && `${folder} has ${formatBytes(freeBytes)} left`;
  return [finding('disk', problem, 'free some; "docker system df" shows what takes it')];
}
