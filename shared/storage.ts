// What kind of storage a volume or a bound path is.
import { z } from 'zod';

/** What a node's agent found a bound path to be on. */
export const PathStorage = z.object({
  /**
   * - `disk`: a local file system.
   * - `network`: NFS, CIFS and the like, which other nodes can mount too.
   * - `memory`: a tmpfs that someone has mounted. It outlasts a container, and not a reboot.
   * - `system`: /run, /proc and the like, or a socket or a device. It is nobody's data.
   */
  backing: z.enum(['disk', 'network', 'memory', 'system']),
  /** For `network`: the folder's path on the server. Servers go by several names, so that is left out. */
  share: z.string().optional(),
  isFile: z.boolean().optional(),
  /** The disk or share that should hold it is not mounted. */
  isUnmounted: z.boolean().optional(),
});

export type PathStorage = z.infer<typeof PathStorage>;

const NETWORK_VOLUME_TYPE = /^(nfs\d?|cifs|smb\w*|ceph|glusterfs|lustre|9p|davfs|fuse\..+)$/;

export function isLocalVolume(driver = 'local', options: Record<string, string> = {}): boolean {
  return driver === 'local' && !NETWORK_VOLUME_TYPE.test(options.type ?? '') && !/(^|,)addr=/.test(options.o ?? '');
}

/** The engine names them so. */
export function isAnonymous(volume: string): boolean {
  return /^[0-9a-f]{64}$/.test(volume);
}

/** An anonymous volume is shown, and can be named, by the start of its name. */
export function shortVolumeName(volume: string): string {
  return isAnonymous(volume) ? volume.slice(0, 12) : volume;
}

const HOST_PATH = new RegExp(
  `^(${[
    '/',
    '/(proc|sys|(usr/)?lib/modules|tmp/\\.X11-unix)(/.*)?',
    '/var/lib/docker(/containers|/volumes)?',
    '/etc/(localtime|timezone|machine-id|hostname|hosts|resolv\\.conf|passwd|group|os-release)',
  ].join('|')})$`,
);

/** Paths that a container binds to see its host, whichever host that is. They are never data. */
export function isHostPath(path: string): boolean {
  return HOST_PATH.test(path);
}

/** The same, or a path that is taken for no data until a node finds a real file system there. */
export function isSystemPath(path: string): boolean {
  return isHostPath(path) || /^\/(dev|(var\/)?run(?!\/media\/))(\/|$)|\.sock(et)?$/.test(path);
}
