import type { Mount } from './mount.ts';
import type { ContainerSpec } from './spec.ts';

// A socket is a new file at each start of its manager, and a container that has the file mounted would keep the old one.
// So the socket lives in a folder of its own, which stays, and a task that asks for the file gets that folder and a link.

export const SWARM_SOCKET = '/run/berth/swarm.sock';
/** The socket's name in its folder. */
export const SOCKET_NAME = 'swarm.sock';

export type Bind = Extract<Mount, { type: 'bind' }>;

export function socketFolder(path: string): string {
  return `${path}.d`;
}

/** Hosts and images alike have /var/run as a link to /run. */
export function underRun(path: string): string {
  return path.replace(/^\/var\/run(?=\/|$)/, '/run');
}

export function isBindOf(mount: Mount, path: string): mount is Bind {
  return mount.type === 'bind' && underRun(mount.source) === path;
}

export function isBelow(path: string, folder: string): boolean {
  return underRun(path).startsWith(`${underRun(folder)}/`);
}

/**
 * - `layer`: the link goes among the container's own files.
 * - `folder`: those are read-only or under a tmpfs, so it goes in a folder that is mounted `at` that place.
 * - `nowhere`: the task gets the file itself.
 */
export type LinkPlace =
  { kind: 'layer' } | { kind: 'folder'; at: string; tmpfs?: Mount } | { kind: 'nowhere'; obstacle: string };

export function linkPlaceOf({ mounts = [], settings }: ContainerSpec, { target }: Bind): LinkPlace {
  const [cover] = mounts
    .filter((mount) => isBelow(target, mount.target))
    .sort((a, b) => underRun(b.target).length - underRun(a.target).length);
  if (cover?.type === 'tmpfs') {
    const isPlain = !cover.options && !cover.sizeBytes && !cover.readOnly && cover.mode === undefined;
    if (isPlain) return { kind: 'folder', at: cover.target, tmpfs: cover };
    return { kind: 'nowhere', obstacle: `it is under the tmpfs ${cover.target}, which has options` };
  }
  if (cover) return { kind: 'nowhere', obstacle: `it is under the mount ${cover.target}` };
  if (!settings?.readOnly) return { kind: 'layer' };
  const at = target.slice(0, target.lastIndexOf('/'));
  // The folder hides what the image has there, and only in /run is that nothing of note.
  if (isBelow(target, '/run')) return { kind: 'folder', at };
  return { kind: 'nowhere', obstacle: 'the service is read_only, and the target is not in /run' };
}
