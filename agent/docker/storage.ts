// Where the engine keeps its images and containers.
import type { HostFiles } from '../util/host-files.ts';
import type { EngineInfo } from './client.ts';

/** The parts of `docker info` that say where the engine stores things. */
export type StorageInfo = Pick<EngineInfo, 'DockerRootDir' | 'DriverStatus' | 'Containerd'>;

export function hasContainerdStore({ DriverStatus }: StorageInfo): boolean {
  return DriverStatus?.some(([, value]) => value === 'io.containerd.snapshotter.v1') === true;
}

/**
 * The folders that the engine fills, with that of its images last. The containerd image store is outside `data-root`
 * unless Docker has started containerd itself.
 */
export async function engineFolders(info: StorageInfo, files: HostFiles): Promise<string[]> {
  const isHostContainerd = /^(\/var)?\/run\/containerd\//.test(info.Containerd?.Address ?? '');
  if (!hasContainerdStore(info) || !isHostContainerd) return [info.DockerRootDir];
  const config = await files.text('/etc/containerd/config.toml').catch(() => undefined);
  const [topLevel = ''] = (config ?? '').split(/^\s*\[/m);
  return [info.DockerRootDir, /^\s*root\s*=\s*["'](.+?)["']/m.exec(topLevel)?.[1] ?? '/var/lib/containerd'];
}
