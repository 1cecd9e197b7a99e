import type { Mount } from './mount.ts';
import type { ContainerSpec } from './spec.ts';

// Where the Swarm API's socket is, and how a task mounts it. Each start of the manager creates a new socket file, and a
// container that had the file mounted would keep the dead one. So the socket lives in a folder that stays, and a task
// that asks for the file gets that folder and a symbolic link.

export const SWARM_SOCKET = '/run/berth/swarm.sock';
/** The socket's name in its folder. */
export const SOCKET_NAME = 'swarm.sock';

export type Bind = Extract<Mount, { type: 'bind' }>;

export function socketFolder(path: string): string {
  return `${path}.d`;
}

/** Spells /var/run as /run. The first is a link to the second, on hosts and in images. */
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
 * Where the link to the socket goes. `layer`: in the container's writable layer. `folder`: in a folder mounted `at`
 * that place, because the layer is read-only or covered by a tmpfs. `nowhere`: no link is possible, so the task gets
 * the socket file itself.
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
  // The mounted folder hides the image's files at that place, which is harmless only under /run.
  if (isBelow(target, '/run')) return { kind: 'folder', at };
  return { kind: 'nowhere', obstacle: 'the service is read_only, and the target is not in /run' };
}
