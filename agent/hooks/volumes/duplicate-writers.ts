import type Docker from 'dockerode';
import { HELD_FOR_DATA, isAnonymous, isSystemPath, shortVolumeName } from '../../../shared/model/storage.ts';
import type { Assignment } from '../../../shared/model/task.ts';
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
import { isRunning, nameOf, RUNNING_STATES } from '../../docker/views.ts';
import { fileSystemOf, hostPathsOf } from '../../util/mount-table.ts';
import type { HostContext } from '../context.ts';
import { originOf } from './containers.ts';
import type { Disk } from './disk.ts';

type Image = Docker.ImageInspectInfo | undefined;

/** A container that is running or being started, and so may be a duplicate writer of the task that is being checked. */
interface Candidate {
  name: string;
  writer: Writer;
  /** For the message: whose container it is, and the command that stops it. */
  whose: string;
  wayOut: string;
}

/** How long a start may still be in progress after its task was told to stop. */
const MAX_START_MS = 30_000;
const HOW_TO_STOP = { Compose: '"docker compose down" without -v', Swarm: '"docker stack rm"' };

function namesOf(image: Image): string[] {
  return image ? [image.Id, ...[...(image.RepoTags ?? []), ...(image.RepoDigests ?? [])].map(imageName)] : [];
}

/**
 * Adds what only the image can tell: its other names, its `VOLUME`s, and whether the command is just the image's
 * default.
 */
function withImage(writer: Writer, image: Image, entrypoint?: string[], command?: string[]): Writer {
  const { Entrypoint, Cmd, Volumes } = image?.Config ?? {};
  const unlessDefault = (words: string[] | undefined, own: unknown): string[] | undefined =>
    sameContent(words ?? [], own ?? []) ? undefined : words;
  const images = [...new Set([...writer.images, ...namesOf(image)])];
  const volumes = Object.keys(Volumes ?? {}).map((target) => `${target.replace(/\/$/, '')}/`);
  return {
    ...writer,
    images,
    program: programOf(images, unlessDefault(entrypoint, Entrypoint), unlessDefault(command, Cmd)),
    mounts: writer.mounts.map((mount) => ({
      ...mount,
      isImageVolume: volumes.some((volume) => volume.startsWith(`${mount.target}/`)) || undefined,
    })),
  };
}

/** The engine lists an image by its id once its tag has moved, and such an image could be any. */
function mayRunImageOf({ images }: Writer, { Image, ImageID }: Docker.ContainerInfo): boolean {
  return images.includes(imageName(Image)) || images.includes(ImageID) || /^(sha256:)?[0-9a-f]{12,}$/.test(Image);
}

/** Replaces the sources of the mounts whose targets are in `byTarget`. */
function withSources(writer: Writer, byTarget: Map<string, string>): Writer {
  const mounts = writer.mounts.map((mount) => ({ ...mount, source: byTarget.get(mount.target) ?? mount.source }));
  return { ...writer, mounts };
}

/**
 * Drops the anonymous volumes that `other` doesn't mount too. They would pass for a separate config or state, and make
 * two copies of a database look like two different ones.
 */
function withoutPrivateVolumes(writer: Writer, other: Writer): Writer {
  const isShared = (source: string): boolean => other.mounts.some((mount) => mount.source === source);
  return { ...writer, mounts: writer.mounts.filter(({ source }) => !isAnonymous(source) || isShared(source)) };
}

/**
 * Enforces "no second writer" on the node: a task doesn't start while another container runs the same program on the
 * same data. The agent sees every container of the engine, whoever made it, so it has the last word. `sharedDataMount`
 * holds the rule itself.
 */
export class DuplicateWriters {
  private readonly context: HostContext;
  private readonly disk: Disk;
  private readonly mutex = new KeyedMutex();
  /**
   * By id, the tasks that `guard` has let start and whose start the engine has not answered yet. The engine doesn't
   * list those as running.
   */
  private readonly starting = new Map<string, Candidate & { sinceMs: number }>();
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

  /**
   * Throws while a duplicate writer of the task is running or starting. With `container`, the task is about to be
   * started.
   */
  async guard(task: Assignment, container?: ContainerView): Promise<void> {
    const declared = writerOf(task.stack, task.service, task.container, task.multiWriter);
    for (const { name, target } of container?.anonymous ?? [])
      declared.mounts.push({ source: name, target, writes: true });
    if (!declared.mounts.some(({ writes }) => writes)) return;
    const own = await this.withImageOf(task, declared);
    // One check at a time, so that two duplicates that start together can't both pass.
    await this.mutex.take('start', async () => {
      const nowMs = this.context.clock.monotonicMs();
      for (const [id, { sinceMs }] of this.starting)
        if (this.tasks.get(id)?.desired !== 'running' && nowMs - sinceMs > MAX_START_MS) this.starting.delete(id);
      const starting = [...this.starting.values()].filter(({ writer }) => writer.stack !== task.stack);
      for (const candidate of [...starting, ...(await this.runningCandidates(own))])
        await this.refuseIfDuplicate(own, candidate);
      if (container) this.starting.set(task.id, { ...this.candidateOf(task, own), sinceMs: nowMs });
    });
  }

  /**
   * Those of `containers` that run, are not this node's tasks, and write to any of these volumes, paths or network
   * shares.
   */
  async foreignWriters(sources: Set<string>, containers: Docker.ContainerInfo[]): Promise<ForeignWriter[]> {
    const found: ForeignWriter[] = [];
    for (const info of containers.filter(isRunning)) {
      const isWriter = info.Mounts?.some(
        ({ RW, Name, Source }) => RW && (Name ? !isAnonymous(Name) : sources.has(Source)),
      );
      const writer = isWriter && !this.taskIdOf(info) ? await this.inspectWriter(info) : undefined;
      if (writer?.mounts.some(({ source, writes }) => writes && sources.has(source)))
        found.push({ ...writer, container: nameOf(info) });
    }
    return found;
  }

  private running(): Promise<Docker.ContainerInfo[]> {
    return this.context.docker().listContainers({ status: RUNNING_STATES });
  }

  private taskIdOf(info: Docker.ContainerInfo): string | undefined {
    return identityOf(nameOf(info), info.Labels, this.context.owner)?.taskId;
  }

  private async withImageOf(task: Assignment, declared: Writer): Promise<Writer> {
    const { entrypoint, command } = task.container;
    return withImage(declared, await this.context.docker().inspectImage(imageOf(task)), entrypoint, command);
  }

  private candidateOf(task: Assignment, writer: Writer): Candidate {
    const wayOut = `"berth stop ${task.service}" or "berth rm ${task.stack}"`;
    return { name: containerName(task), writer, whose: `of the stack ${task.stack}`, wayOut };
  }

  private async runningCandidates(own: Writer): Promise<Candidate[]> {
    const candidates: Candidate[] = [];
    for (const info of await this.running()) {
      const candidate = await this.asCandidate(info, own);
      if (candidate) candidates.push(candidate);
    }
    return candidates;
  }

  /** Undefined if the running container can't be a duplicate writer of `own`. The cheap tests come first. */
  private async asCandidate(info: Docker.ContainerInfo, own: Writer): Promise<Candidate | undefined> {
    const [origin, taskId] = [originOf(info.Labels), this.taskIdOf(info)];
    const isSameStack = taskId !== undefined && origin?.stack === own.stack;
    const hasSameServiceName = origin?.service === own.service;

    const writesNothing = !info.Mounts?.some(({ RW }) => RW);
    const isOwnReplica = isSameStack && hasSameServiceName;
    const isOtherProgram = !mayRunImageOf(own, info) && !hasSameServiceName;
    if (writesNothing || isOwnReplica || isOtherProgram) return undefined;

    const task = this.tasks.get(taskId ?? '');
    const renamed = await this.renamedFolders(info);
    // Within one stack, the manager has checked who shares what. It went by the paths, so it can't know of a renamed
    // folder.
    if (isSameStack && renamed.size === 0) return undefined;

    if (task) {
      const declared = writerOf(task.stack, task.service, task.container, task.multiWriter);
      return this.candidateOf(task, withSources(await this.withImageOf(task, declared), renamed));
    }
    const [name, writer] = [nameOf(info), await this.inspectWriter(info)];
    const madeBy = origin?.madeBy;
    const whose = madeBy === 'Berth' ? 'which an earlier Berth cluster or agent left' : "which is not Berth's";
    // In a renamed folder, "docker compose down" would look for a project of another name.
    const wayOut = madeBy && madeBy !== 'Berth' && renamed.size === 0 ? HOW_TO_STOP[madeBy] : `"docker stop ${name}"`;
    return writer && { name, writer: withSources(writer, renamed), whose, wayOut };
  }

  /**
   * By target, the current paths of a running container's bound folders that have been renamed or moved since it
   * started.
   */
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

  /** Describes a container that has no assignment, from what the engine says of it. Undefined if it has gone. */
  private async inspectWriter({ Id }: Docker.ContainerInfo): Promise<Writer | undefined> {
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

  /**
   * Replaces each source with the real folder that it leads to, so that a symbolic link, or a bind of a volume's own
   * folder, can't hide shared data.
   */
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

  private async refuseIfDuplicate(own: Writer, { name, writer, whose, wayOut }: Candidate): Promise<void> {
    const isSameService = writer.stack === own.stack && writer.service === own.service;
    if (!isSameService && writer.program !== own.program) return;
    const shared = sharedDataMount(
      await this.resolved(withoutPrivateVolumes(own, writer)),
      await this.resolved(withoutPrivateVolumes(writer, own)),
    );
    if (!shared) return;
    const source = shortVolumeName(own.mounts.find(({ target }) => target === shared.target)?.source ?? '');
    const who = `the container ${name} on ${this.context.owner.nodeName}, ${whose},`;
    throw new EngineError(
      'held',
      `${HELD_FOR_DATA}: ${who} writes to ${source}, and two writers would ruin it; it starts once that has stopped (${wayOut})`,
    );
  }
}
