import type Docker from 'dockerode';
import { isLocalVolume } from '../../../shared/model/storage.ts';
import type { FoundVolume } from '../../../shared/protocol/volumes.ts';
import { type DockerApi, inPath } from '../../docker/api.ts';
import type { Owner } from '../../docker/engine.ts';
import { identityOf } from '../../docker/labels.ts';
import { listContainers } from '../../docker/lookups.ts';

export interface EngineVolume {
  Name: string;
  Driver: string;
  Mountpoint: string;
  Labels?: Record<string, string> | null;
  Options?: Record<string, string> | null;
}

export interface VolumeUser {
  id: string;
  name: string;
  isRunning: boolean;
  /** Left out: it is not a task's container. */
  taskId: string | undefined;
}

/** Deleting millions of files from an SD card. */
const REMOVE_TIMEOUT_MS = 3_600_000;
const STACK_LABELS = ['berth.stack', 'com.docker.compose.project', 'com.docker.stack.namespace'];

export function foundVolumeOf({ Name: name, Driver: driver, Labels, Options }: EngineVolume): FoundVolume {
  const stack = STACK_LABELS.map((label) => Labels?.[label]).find(Boolean);
  const isFromCompose = Labels?.['com.docker.compose.project'] !== undefined || undefined;
  return { name, driver, isLocal: isLocalVolume(driver, Options ?? {}), stack: stack?.slice(0, 255), isFromCompose };
}

/** The folder of a volume with a driver or options is empty whenever nothing mounts it, and so says nothing. */
export function isPlainVolume({ Driver, Options }: EngineVolume): boolean {
  return Driver === 'local' && Object.keys(Options ?? {}).length === 0;
}

export async function listVolumes(api: DockerApi, signal?: AbortSignal): Promise<EngineVolume[]> {
  const { Volumes } = await api.call<{ Volumes: EngineVolume[] | null }>({ method: 'GET', path: '/volumes', signal });
  return Volumes ?? [];
}

export function findVolume(api: DockerApi, name: string): Promise<EngineVolume | undefined> {
  return api.find<EngineVolume>({ method: 'GET', path: `/volumes/${inPath(name)}` });
}

export async function deleteVolume(api: DockerApi, name: string): Promise<void> {
  await api.find({ method: 'DELETE', path: `/volumes/${inPath(name)}`, timeoutMs: REMOVE_TIMEOUT_MS });
}

/** Links add names with a second slash. */
export function nameOf({ Names }: Docker.ContainerInfo): string {
  return Names.find((name) => name.lastIndexOf('/') === 0)?.slice(1) ?? '';
}

export async function usersOfVolume(api: DockerApi, owner: Owner, volume: string): Promise<VolumeUser[]> {
  return (await listContainers(api, { volume: [volume] })).map((info) => ({
    id: info.Id,
    name: nameOf(info),
    isRunning: ['running', 'paused', 'restarting'].includes(info.State),
    taskId: identityOf(nameOf(info), info.Labels, owner)?.taskId,
  }));
}
