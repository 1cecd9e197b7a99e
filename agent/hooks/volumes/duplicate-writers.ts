import type Docker from 'dockerode';
import { isAnonymous, isSystemPath, shortVolumeName } from '../../../shared/model/storage.ts';
import { type Assignment, HELD_FOR_DATA } from '../../../shared/model/task.ts';
import {
  imageName,
  programOf,
  sharedDataMount,
  storageOf,
  type Writer,
  writerOf,
} from '../../../shared/model/writers.ts';
import type { ForeignWriter } from '../../../shared/protocol/volumes.ts';
import { sameContent } from '../../../shared/util/canonical.ts';
import { KeyedMutex } from '../../../shared/util/keyed-mutex.ts';
import { type ContainerView, containerName, EngineError } from '../../docker/engine.ts';
import { imageOf } from '../../docker/image.ts';
import { identityOf } from '../../docker/labels.ts';
import { fileSystemOf, hostPathsOf } from '../../util/mount-table.ts';
import type { HostContext } from '../context.ts';
import { originOf } from './container-origin.ts';
import type { Disk } from './disk.ts';
import { nameOf } from './engine-volumes.ts';

type Image = Docker.ImageInspectInfo | undefined;

/** A container that runs, or is being started. */
interface Rival {
  name: string;
  writer: Writer;
  /** What it is and how to stop it, for the user. */
  whose: string;
  wayOut: string;
}

/** A task that is told to stop while it is being started may still start. After this long it won't. */
const MAX_START_MS = 30_000;
const HOW_TO_STOP = { Compose: '"docker compose down" without -v', Swarm: '"docker stack rm"' };

function namesOf(image: Image): string[] {
  return image ? [image.Id, ...[...(image.RepoTags ?? []), ...(image.RepoDigests ?? [])].map(imageName)] : [];
}

/** Adds what only the image tells: its other names, its `VOLUME`s, and whether the command is just its own. */
function withImage(writer: Writer, image: Image, entrypoint?: string[], command?: string[]): Writer {
  const { Entrypoint, Cmd, Volumes } = image?.Config ?? {};
  const unlessImages = (words: string[] | undefined, own: unknown): string[] | undefined =>
    sameContent(words ?? [], own ?? []) ? undefined : words;
  const images = [...new Set([...writer.images, ...namesOf(image)])];
  const volumes = Object.keys(Volumes ?? {}).map((target) => `${target.replace(/\/$/, '')}/`);
  return {
    ...writer,
    images,
    program: programOf(images, unlessImages(entrypoint, Entrypoint), unlessImages(command, Cmd)),
    mounts: writer.mounts.map((mount) => ({
      ...mount,
      isImageVolume: volumes.some((volume) => volume.startsWith(`${mount.target}/`)) || undefined,
    })),
  };
}

/** The agent's part of "no second writer". It sees every container of the engine, whoever made it, so it has the last word. */
export class DuplicateWriters {
  private readonly context: HostContext;
  private readonly disk: Disk;
  private readonly turns = new KeyedMutex();
  /** By task id, from when a task is let start until the engine has answered. The engine doesn't list those as running. */
  private readonly starting = new Map<string, Rival & { sinceMs: number }>();
  private tasks = new Map<string, Assignment>();

  constructor(context: HostContext, disk: Disk) {
    this.context = context;
    this.disk = disk;
  }

  assigned(tasks: Assignment[]): void {
    this.tasks = new Map(tasks.map((task) => [task.id, task]));
  }

  afterStart({ id }: Assignment): void {
    this.starting.delete(id);
  }

  /** Throws while a twin of the task runs. With `container`, the task is about to be started. */
  async guard(task: Assignment, container?: ContainerView): Promise<void> {
    const declared = writerOf(task.stack, task.service, task.container, task.multiWriter);
    for (const { name, target } of container?.anonymous ?? [])
      declared.mounts.push({ source: name, target, writes: true });
    if (!declared.mounts.some(({ writes }) => writes)) return;
    const own = await this.withImageOf(task, declared);
    await this.turns.take('start', async () => {
      const nowMs = this.context.clock.monotonicMs();
      for (const [id, { sinceMs }] of this.starting)
        if (this.tasks.get(id)?.desired !== 'running' && nowMs - sinceMs > MAX_START_MS) this.starting.delete(id);
      const starting = [...this.starting.values()].filter(({ writer }) => writer.stack !== task.stack);
      for (const rival of [...starting, ...(await this.runningBeside(own))]) await this.refuseIfTwin(own, rival);
      if (container) this.starting.set(task.id, { ...this.rivalOf(task, own), sinceMs: nowMs });
    });
  }

  /** The running containers that are not this node's tasks, and write to any of these volumes or paths, or to a share. */
  async foreignWriters(sources: Set<string>): Promise<ForeignWriter[]> {
    const found: ForeignWriter[] = [];
    for (const info of await this.running()) {
      const isWriter = info.Mounts?.some(
        ({ RW, Name, Source }) => RW && (Name ? !isAnonymous(Name) : sources.has(Source)),
      );
      const writer = isWriter && !this.taskIdOf(info) ? await this.inspect(info) : undefined;
      if (writer?.mounts.some(({ source, writes }) => writes && sources.has(source)))
        found.push({ ...writer, container: nameOf(info) });
    }
    return found;
  }

  private running(): Promise<Docker.ContainerInfo[]> {
    return this.context.docker().listContainers({ status: ['running', 'paused', 'restarting'] });
  }

  private taskIdOf(info: Docker.ContainerInfo): string | undefined {
    return identityOf(nameOf(info), info.Labels, this.context.owner)?.taskId;
  }

  private async withImageOf(task: Assignment, declared: Writer): Promise<Writer> {
    const { entrypoint, command } = task.container;
    return withImage(declared, await this.context.docker().inspectImage(imageOf(task)), entrypoint, command);
  }

  private rivalOf(task: Assignment, writer: Writer): Rival {
    const wayOut = `"berth scale ${task.service}=0" or "berth rm ${task.stack}"`;
    return { name: containerName(task), writer, whose: `of the stack ${task.stack}`, wayOut };
  }

  /** Those that may be twins. Within one stack the file says who shares what, and the manager has checked that by the paths. */
  private async runningBeside(own: Writer): Promise<Rival[]> {
    const rivals: Rival[] = [];
    for (const info of await this.running()) {
      const [origin, taskId] = [originOf(info.Labels), this.taskIdOf(info)];
      const isOfStack = taskId !== undefined && origin?.stack === own.stack;
      if (!info.Mounts?.some(({ RW }) => RW) || (isOfStack && origin?.service === own.service)) continue;
      // The engine lists an image by its id once its tag has moved on.
      const isAlike = [imageName(info.Image), info.ImageID].some((name) => own.images.includes(name));
      if (!isAlike && !/^(sha256:)?[0-9a-f]{12,}$/.test(info.Image) && origin?.service !== own.service) continue;
      const task = this.tasks.get(taskId ?? '');
      const renamed = await this.renamedFolders(info);
      if (isOfStack && renamed.size === 0) continue;
      const asMounted = (writer: Writer): Writer => ({
        ...writer,
        mounts: writer.mounts.map((mount) => ({ ...mount, source: renamed.get(mount.target) ?? mount.source })),
      });
      if (task) {
        const declared = writerOf(task.stack, task.service, task.container, task.multiWriter);
        rivals.push(this.rivalOf(task, asMounted(await this.withImageOf(task, declared))));
        continue;
      }
      const [name, writer] = [nameOf(info), await this.inspect(info)];
      const madeBy = origin?.madeBy;
      const whose = madeBy === 'Berth' ? 'which an earlier Berth cluster or agent left' : "which is not Berth's";
      // In a renamed folder, Compose takes the project for another.
      const wayOut = madeBy && madeBy !== 'Berth' && renamed.size === 0 ? HOW_TO_STOP[madeBy] : `"docker stop ${name}"`;
      if (writer) rivals.push({ name, writer: asMounted(writer), whose, wayOut });
    }
    return rivals;
  }

  /** By target, the paths of a running container's bound folders that have been renamed or moved since it started. */
  private async renamedFolders({ Id, Mounts = [] }: Docker.ContainerInfo): Promise<Map<string, string>> {
    const binds = Mounts.filter(({ Name, Source, RW }) => RW && !Name && Source && !isSystemPath(Source));
    const pid = binds.length > 0 ? (await this.context.docker().inspectContainer(Id))?.State?.Pid : undefined;
    if (!pid) return new Map();
    const [table, mounted] = await Promise.all([this.disk.mounts(), this.disk.mountsOf(pid)]);
    const found = await this.disk.look(binds.map(({ Source }) => Source));
    return new Map(
      binds.flatMap(({ Destination }, index): [string, string][] => {
        const mount = mounted.findLast(({ mountPoint }) => mountPoint === Destination);
        const paths = mount ? hostPathsOf(table, mount) : [];
        const realPath = found[index]?.realPath ?? '';
        // One file system may be mounted at several places, and the folder is most likely still under the same one.
        const base = fileSystemOf(table, realPath)?.mountPoint ?? '/';
        const now = paths.findLast((path) => fileSystemOf(table, path)?.mountPoint === base) ?? paths[0];
        return now && !paths.includes(realPath) ? [[Destination, now]] : [];
      }),
    );
  }

  private async inspect({ Id }: Docker.ContainerInfo): Promise<Writer | undefined> {
    const api = this.context.docker();
    const info = await api.inspectContainer(Id);
    if (!info) return undefined;
    const { Image: reference, Entrypoint, Cmd, Labels } = info.Config;
    const mounts: Writer['mounts'] = [];
    for (const { Name, Source, Destination: target, RW: writes } of info.Mounts) {
      if (!Name && (!Source || isSystemPath(Source))) continue;
      const volume = Name ? await api.inspectVolume(Name) : undefined;
      const source = Name ? storageOf(Name, volume?.Driver, volume?.Options ?? {}) : Source;
      const options = info.HostConfig.Mounts?.find(({ Target }) => Target === target)?.VolumeOptions;
      mounts.push({ source: options?.Subpath ? `${source}/${options.Subpath}` : source, target, writes });
    }
    const { stack, service } = originOf(Labels) ?? {};
    const writer = { stack, service, images: [imageName(reference)], program: '', mounts };
    return withImage(
      writer,
      await api.inspectImage(info.Image),
      Entrypoint ? [Entrypoint].flat() : undefined,
      Cmd ?? undefined,
    );
  }

  /** With each source as the folder that it leads to, so that a link or a volume's own folder hides nothing. */
  private async resolved(writer: Writer): Promise<Writer> {
    const folders: string[] = [];
    for (const { source } of writer.mounts) {
      const [, name, subpath = ''] = /^([\w][\w.-]*)(\/.*)?$/.exec(source) ?? [];
      const volume = name ? await this.context.docker().inspectVolume(name) : undefined;
      const storage = volume && storageOf(volume.Name, volume.Driver, volume.Options ?? {});
      folders.push(volume ? `${(storage === name && volume.Mountpoint) || storage}${subpath}` : source);
    }
    const paths = folders.filter((folder) => /^\/[^/]/.test(folder));
    const found = await this.disk.look(paths);
    const real = new Map(paths.map((path, index) => [path, found[index]?.realPath ?? path]));
    const sourceAt = (index: number): string => real.get(folders[index] ?? '') ?? folders[index] ?? '';
    return { ...writer, mounts: writer.mounts.map((mount, index) => ({ ...mount, source: sourceAt(index) })) };
  }

  private async refuseIfTwin(own: Writer, { name, writer, whose, wayOut }: Rival): Promise<void> {
    const isSameService = writer.stack === own.stack && writer.service === own.service;
    if (!isSameService && writer.program !== own.program) return;
    // An anonymous volume that only one of them has is no config of its own.
    const named = (of: Writer, other: Writer): Writer => ({
      ...of,
      mounts: of.mounts.filter(
        ({ source }) => !isAnonymous(source) || other.mounts.some((each) => each.source === source),
      ),
    });
    const shared = sharedDataMount(await this.resolved(named(own, writer)), await this.resolved(named(writer, own)));
    if (!shared) return;
    const source = shortVolumeName(own.mounts.find(({ target }) => target === shared.target)?.source ?? '');
    const who = `the container ${name} on ${this.context.owner.nodeName}, ${whose},`;
    throw new EngineError(
      'held',
      `${HELD_FOR_DATA}: ${who} writes to ${source}, and two writers would ruin it; it starts once that has stopped (${wayOut})`,
    );
  }
}
