import type Docker from 'dockerode';
import { isLocalVolume } from '../../../shared/model/storage.ts';
import type { FoundVolume } from '../../../shared/protocol/volumes.ts';
import type { DockerClient, VolumeInfo } from '../../docker/client.ts';
import type { Owner } from '../../docker/engine.ts';
import { identityOf } from '../../docker/labels.ts';

export interface VolumeUser {
  id: string;
  name: string;
  isRunning: boolean;
  /** Left out: it is not a task's container. */
  taskId: string | undefined;
}

const STACK_LABELS = ['berth.stack', 'com.docker.compose.project', 'com.docker.stack.namespace'];

export function foundVolumeOf({ Name: name, Driver: driver, Labels, Options }: VolumeInfo): FoundVolume {
  const stack = STACK_LABELS.map((label) => Labels?.[label]).find(Boolean);
  const isFromCompose = Labels?.['com.docker.compose.project'] !== undefined || undefined;
  return { name, driver, isLocal: isLocalVolume(driver, Options ?? {}), stack: stack?.slice(0, 255), isFromCompose };
}

/** The folder of a volume with a driver or options is empty whenever nothing mounts it, and so says nothing. */
export function isPlainVolume({ Driver, Options }: VolumeInfo): boolean {
  return Driver === 'local' && Object.keys(Options ?? {}).length === 0;
}

/** Links add names with a second slash. */
export function nameOf({ Names }: Docker.ContainerInfo): string {
  return Names.find((name) => name.lastIndexOf('/') === 0)?.slice(1) ?? '';
}

export async function usersOfVolume(api: DockerClient, owner: Owner, volume: string): Promise<VolumeUser[]> {
  return (await api.listContainers({ volume: [volume] })).map((info) => ({
    id: info.Id,
    name: nameOf(info),
    isRunning: ['running', 'paused', 'restarting'].includes(info.State),
    taskId: identityOf(nameOf(info), info.Labels, owner)?.taskId,
  }));
}
