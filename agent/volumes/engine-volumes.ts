import type { FoundVolume } from '../../shared/volumes.ts';
import { type DockerApi, inPath } from '../runtime/docker/api.ts';

export interface EngineVolume {
  Name: string;
  Driver: string;
  Mountpoint: string;
  Labels?: Record<string, string> | null;
  Options?: Record<string, string> | null;
}

const STACK_LABELS = ['berth.stack', 'com.docker.compose.project', 'com.docker.stack.namespace'];
const NETWORK_TYPE = /^(nfs4?|cifs|smb3?|smbfs|ceph|glusterfs|lustre|9p|davfs|fuse\..+)$/;

export function isAnonymous(name: string): boolean {
  return /^[0-9a-f]{64}$/.test(name);
}

export function foundVolumeOf({ Name: name, Driver: driver, Labels, Options }: EngineVolume): FoundVolume {
  const isNetworked = NETWORK_TYPE.test(Options?.type ?? '') || /(^|,)addr=/.test(Options?.o ?? '');
  const stack = STACK_LABELS.map((label) => Labels?.[label]).find(Boolean);
  return { name, driver, isLocal: driver === 'local' && !isNetworked, stack: stack?.slice(0, 255) };
}

export async function listVolumes(api: DockerApi, signal?: AbortSignal): Promise<EngineVolume[]> {
  const { Volumes } = await api.call<{ Volumes: EngineVolume[] | null }>({ method: 'GET', path: '/volumes', signal });
  return Volumes ?? [];
}

export function findVolume(api: DockerApi, name: string): Promise<EngineVolume | undefined> {
  return api.find<EngineVolume>({ method: 'GET', path: `/volumes/${inPath(name)}` });
}
