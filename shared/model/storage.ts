// What kind of storage a volume or a bound path is.

import { posix } from 'node:path';

/** Starts the reason of a task that its agent refuses to start, to protect data. The agent keeps retrying. */
export const HELD_FOR_DATA = 'not started, to protect its data';

/** Is part of that reason if the agent has found the task's data gone. `berth why` then looks for another copy. */
export const WAITS_FOR_LOST_DATA = 'it starts when that is back';

const NETWORK_VOLUME_TYPE = /^(nfs\d?|cifs|smb\w*|ceph|glusterfs|lustre|9p|davfs|fuse\..+)$/;

export function isLocalVolume(driver = 'local', options: Record<string, string> = {}): boolean {
  return driver === 'local' && !NETWORK_VOLUME_TYPE.test(options.type ?? '') && !/(^|,)addr=/.test(options.o ?? '');
}

/** Docker names an anonymous volume with 64 hex digits. */
export function isAnonymous(volume: string): boolean {
  return /^[0-9a-f]{64}$/.test(volume);
}

/** An anonymous volume is shown, and can be named, by the start of its name. */
export function shortVolumeName(volume: string): string {
  return isAnonymous(volume) ? volume.slice(0, 12) : volume;
}

const NEVER_DATA = new RegExp(
  `^(${[
    '/',
    '/(proc|sys|(usr/)?lib/modules|tmp/\\.X11-unix)(/.*)?',
    '/var/lib/docker(/containers|/volumes)?',
    '/etc/(localtime|timezone|machine-id|hostname|hosts|resolv\\.conf|passwd|group|os-release)',
  ].join('|')})$`,
);

/** Paths that a container binds to see its host, whichever host that is. They are never data. */
export function isNeverData(path: string): boolean {
  return NEVER_DATA.test(path);
}

/**
 * Whether this path is never data, or is one such as /run or a socket, which holds none unless a node finds a disk
 * mounted there.
 */
export function isSystemPath(path: string): boolean {
  return isNeverData(path) || /^\/(dev|(var\/)?run(?!\/media\/))(\/|$)|\.sock(et)?$/.test(path);
}

/** In a data name, this comes before the name of a host volume. A path starts with a slash, and the rest are volumes. */
export const HOST_VOLUME_PREFIX = 'host-volume:';

/** Whether a data name is a Docker volume's, and not a path or a host volume. */
export function isVolumeName(name: string): boolean {
  return !name.startsWith('/') && !name.startsWith(HOST_VOLUME_PREFIX);
}

/** The name of the volume in which a node keeps a staging area. */
export function stagingVolumeOf(stagingId: string): string {
  return `berth-staging-${stagingId}`;
}

/** A mount's target or an image's `VOLUME`, spelt as Docker compares them. */
export function normalTarget(target: string): string {
  return posix.resolve('/', target);
}
