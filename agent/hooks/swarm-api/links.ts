import { existsSync } from 'node:fs';
import { chmod, mkdir, stat, symlink, writeFile } from 'node:fs/promises';
import { dirname, join, relative } from 'node:path';
import { Readable } from 'node:stream';
import type { Mount } from '../../../shared/model/mount.ts';
import {
  type Bind,
  isBelow,
  isBindOf,
  type LinkPlace,
  linkPlaceOf,
  SOCKET_NAME,
  SWARM_SOCKET,
  socketFolder,
  underRun,
} from '../../../shared/model/swarm-socket.ts';
import type { Assignment } from '../../../shared/model/task.ts';
import { containerName } from '../../docker/engine.ts';
import { explainContainerError } from '../../docker/errors.ts';
import { findOwn } from '../../docker/own-containers.ts';
import type { HostContext } from '../context.ts';
import { isPrivate, memorySecretsFolder, removeTree, tasksOn } from '../secrets/secrets-folder.ts';
import type { TaskHook } from '../task-hook.ts';

/** Where the socket's folder is mounted in a container. */
const INSIDE = '/.berth-swarm';
const DESTINATION = `${INSIDE}/${SOCKET_NAME}`;

type Parts = Pick<HostContext, 'owner' | 'nodeId' | 'docker'>;
type Folder = Extract<LinkPlace, { kind: 'folder' }>;

/** Creates the mount point for another mount, which the engine can't do inside a read-only folder. */
async function makeMountPoint(mount: Mount, path: string): Promise<void> {
  const isFile = mount.type === 'bind' && (await stat(mount.source).catch(() => undefined))?.isDirectory() === false;
  await mkdir(isFile ? dirname(path) : path, { recursive: true });
  if (isFile) await writeFile(path, '');
}

/** Builds the host folder that holds the link, to be mounted over the folder that the task expects the socket in. */
async function makeFolder(folder: string, { at, tmpfs }: Folder, target: string, others: Mount[]): Promise<void> {
  const inFolder = (path: string): string => join(folder, relative(underRun(at), underRun(path)));
  await removeTree(folder);
  await mkdir(dirname(inFolder(target)), { recursive: true });
  await chmod(folder, tmpfs ? 0o1777 : 0o755);
  await symlink(DESTINATION, inFolder(target));
  if (tmpfs) return;
  for (const mount of others) if (isBelow(mount.target, at)) await makeMountPoint(mount, inFolder(mount.target));
}

/**
 * Gives a task that binds the Swarm API's socket a mount of the socket's folder and a symbolic link into it. A bind of
 * the socket itself would go dead when the manager restarts and creates a new socket.
 */
export class SocketLinks implements TaskHook {
  private readonly parts: Parts;
  /** The in-memory folders that may hold tasks' link folders, in order of preference. */
  private readonly roots: string[];
  private readonly taskIds = new Set<string>();

  constructor(parts: Parts) {
    const name = `berth-links.${parts.owner.clusterId}.${parts.nodeId}`;
    this.parts = parts;
    this.roots = [join('/run', name), join('/dev/shm', name)];
  }

  async load(): Promise<this> {
    for (const root of this.roots) for (const id of await tasksOn(root)) this.taskIds.add(id);
    return this;
  }

  held(): Iterable<string> {
    return this.taskIds;
  }

  async prepare(task: Assignment): Promise<Assignment> {
    const { mounts = [] } = task.container;
    const sockets = mounts.filter((mount): mount is Bind => mount.type === 'bind' && mount.source.endsWith('.sock'));
    if (sockets.length === 0) return task;
    const api = this.parts.docker();
    const view = await findOwn(api, containerName(task), this.parts.owner);
    const made = view && (await api.inspectContainer(view.id));
    // After a reboot the socket's folder may not exist yet. Then only the container's mounts show that a custom path
    // was a manager's socket.
    const given = made?.Mounts.find(({ Destination }) => Destination === INSIDE)?.Source;
    const bind = sockets.find((mount) => {
      const folder = socketFolder(mount.source);
      if (made) return given !== undefined && underRun(given) === underRun(folder);
      return isBindOf(mount, SWARM_SOCKET) || existsSync(folder);
    });
    if (!bind) return task;

    const withMounts = (all: Mount[]): Assignment => ({ ...task, container: { ...task.container, mounts: all } });
    const place = linkPlaceOf(task.container, bind);
    const others = mounts.filter((mount) => mount !== bind && (place.kind !== 'folder' || mount !== place.tmpfs));
    // There is no place for a link, so the socket is bound directly. The engine must not create the path: before the
    // manager is up, it would make a folder there and keep that mounted.
    if (place.kind === 'nowhere') return withMounts([...others, { ...bind, createHostPath: undefined }]);
    const { selinux, target } = bind;
    const source = socketFolder(bind.source);
    const all: Mount[] = [
      ...others,
      { type: 'bind', source, target: INSIDE, readOnly: true, createHostPath: true, selinux },
    ];
    if (place.kind === 'layer') {
      if (made?.State.Status === 'created') await this.putLink(task, made.Id, target);
      return withMounts(all);
    }
    const folder = join(await memorySecretsFolder(this.roots), task.id);
    this.taskIds.add(task.id);
    if (!made?.State.Running) await makeFolder(folder, place, target, others);
    return withMounts([...all, { type: 'bind', source: folder, target: place.at, readOnly: !place.tmpfs, selinux }]);
  }

  async release(taskId: string): Promise<void> {
    if (!this.taskIds.has(taskId)) return;
    for (const root of this.roots) await removeTree(join(root, taskId));
    this.taskIds.delete(taskId);
  }

  async leave(): Promise<void> {
    for (const root of this.roots) if (await isPrivate(root)) await removeTree(root);
  }

  private async putLink(task: Assignment, containerId: string, target: string): Promise<void> {
    const archive = (await import('tar-stream')).pack();
    archive.entry({ name: target.slice(1), type: 'symlink', linkname: DESTINATION });
    archive.finalize();
    await this.parts
      .docker()
      .putArchive(containerId, '/', Readable.from(archive))
      .catch((error: unknown) => Promise.reject(explainContainerError(error, task, 'start')));
  }
}
