import type Docker from 'dockerode';
import { z } from 'zod';
import type { Mount } from '../../../shared/model/mount.ts';
import { isAnonymous, normalTarget } from '../../../shared/model/storage.ts';
import type { Assignment } from '../../../shared/model/task.ts';
import type { LeftVolume } from '../../../shared/protocol/volumes.ts';
import { messageOf } from '../../../shared/util/errors.ts';
import { KeyedMutex } from '../../../shared/util/keyed-mutex.ts';
import type { ContainerView } from '../../docker/engine.ts';
import { imageOf } from '../../docker/image.ts';
import { identityOf } from '../../docker/labels.ts';
import { nameOf } from '../../docker/views.ts';
import { PersistentMap } from '../../util/persistent-map.ts';
import type { HostContext } from '../context.ts';
import { AnonymousMarks } from './anonymous-marks.ts';
import { originOf, usersOfVolume, withoutRun } from './containers.ts';
import { type Disk, NO_FILES } from './disk.ts';

const FILE = 'anonymous-volumes.json';
const LINEAGE_LABEL = 'berth.lineage';

/** Which slot an anonymous volume belongs to. Docker forgets that when the container is removed. */
const AnonymousVolume = z.object({
  volume: z.string(),
  stack: z.string(),
  service: z.string(),
  /** For a job, without the number of its run. */
  slot: z.string(),
  target: z.string(),
  /** When the first container that had the volume was created. */
  sinceMs: z.number(),
  /**
   * The lineage of the volume's service. Undefined if Compose, Swarm or another cluster made the volume: the first
   * service of that name then inherits it.
   */
  lineage: z.string().optional(),
  /**
   * The digest of the files that the image put in the volume. If undefined, any file in it counts as written by a
   * container.
   */
  imageFiles: z.string().optional(),
  isWritten: z.boolean().optional(),
});

export type AnonymousVolume = z.infer<typeof AnonymousVolume>;

/** Nothing watches a volume of Compose or Swarm for its first write, so its files have to be looked at. */
function mayNeedMark({ slot, isWritten, lineage }: AnonymousVolume): boolean {
  return slot === '1' && (isWritten === true || lineage === undefined);
}

/** Passes a slot's anonymous volumes from each container to the next, from a Compose project's containers too. */
export class AnonymousVolumes {
  private readonly context: HostContext;
  private readonly disk: Disk;
  private readonly saved: PersistentMap<AnonymousVolume>;
  private readonly marks: AnonymousMarks;
  private readonly mutex = new KeyedMutex();
  private hasReadMarks = false;
  /** The ids of the tasks whose new container has no anonymous volume, and so needs no inspection before its start. */
  private readonly withoutVolumes = new Set<string>();

  private constructor(context: HostContext, disk: Disk, saved: PersistentMap<AnonymousVolume>) {
    this.context = context;
    this.disk = disk;
    this.saved = saved;
    this.marks = new AnonymousMarks(context);
  }

  static async open(context: HostContext, disk: Disk): Promise<AnonymousVolumes> {
    return new AnonymousVolumes(context, disk, await PersistentMap.open(context.state, FILE, AnonymousVolume));
  }

  assigned(tasks: Assignment[]): void {
    const ids = new Set(tasks.map(({ id }) => id));
    for (const id of this.withoutVolumes) if (!ids.has(id)) this.withoutVolumes.delete(id);
  }

  get(volume: string): AnonymousVolume | undefined {
    return this.saved.all.get(volume);
  }

  async markWritten(volume: string): Promise<void> {
    const record = this.get(volume);
    if (!record || record.isWritten) return;
    await this.saved.save(volume, { ...record, isWritten: true });
    await this.syncMarks();
  }

  /** Once the container is gone, only the records and the marks say whose its anonymous volumes are. */
  async beforeRemove(container: ContainerView): Promise<void> {
    await this.note(container);
    for (const { name, folder } of container.anonymous ?? []) {
      const record = this.get(name);
      if (record && (await this.hasData(record, folder))) await this.markWritten(name);
    }
  }

  /**
   * Makes the records and the engine's marks agree, and drops the marks of volumes that are gone. Only a first replica's
   * volume is marked, since no other is taken over by a new service.
   */
  syncMarks(): Promise<void> {
    const warn = (error: unknown): void =>
      this.context.log.warn({}, `can't update the marks of anonymous volumes: ${messageOf(error)}`);
    return this.mutex.take(FILE, async () => {
      const marks = await this.marks.all();
      const hasAny = marks.size > 0 || [...this.saved.all.values()].some(mayNeedMark);
      const volumes = hasAny ? await this.context.docker().listVolumes() : [];
      const folders = new Map(volumes.map(({ Name, Mountpoint }) => [Name, Mountpoint]));
      for (const [volume, mark] of marks)
        if (folders.has(volume) && !this.get(volume))
          await this.saved.save(volume, { ...mark, slot: '1', isWritten: true });
      this.hasReadMarks = true;
      const wanted = await this.toMark(folders);
      for (const [volume, record] of wanted) if (!marks.has(volume)) await this.marks.add(record).catch(warn);
      for (const volume of marks.keys())
        if (!folders.has(volume) || !(wanted.has(volume) || this.get(volume)?.lineage))
          await this.marks.remove(volume).catch(warn);
    });
  }

  /** Records and marks the anonymous volumes of Compose's and Swarm's containers. Gives all the containers. */
  async noteForeign(): Promise<Docker.ContainerInfo[]> {
    const containers = await this.noteAll();
    if ([...this.saved.all.values()].some((each) => !each.lineage && mayNeedMark(each))) await this.syncMarks();
    return containers;
  }

  /**
   * Records the anonymous volumes of every service's containers, while those still exist to say whose they are. Gives
   * all the containers.
   */
  async noteAll(): Promise<Docker.ContainerInfo[]> {
    if (!this.hasReadMarks) await this.syncMarks();
    const containers = await this.context.docker().listContainers();
    for (const info of containers) await this.noteIfNew(info);
    return containers;
  }

  /** The recorded volumes that still exist. The others are forgotten. */
  async list(): Promise<AnonymousVolume[]> {
    await this.noteAll();
    const gone = new Set(this.saved.all.keys());
    for (const { Name } of await this.context.docker().listVolumes()) gone.delete(Name);
    if (gone.size > 0) {
      await this.saved.saveAll(new Map([...gone].map((volume) => [volume, undefined])));
      await this.syncMarks();
    }
    return [...this.saved.all.values()];
  }

  /**
   * The anonymous volumes that an earlier run of the stack left here. For each target of each service, that is the
   * first replica's latest volume that has data or is in use by a running container. `containers` are from `noteAll`.
   */
  async leftBy(stack: string, containers: Docker.ContainerInfo[]): Promise<LeftVolume[]> {
    const running = containers.filter(({ State }) => State === 'running');
    const users = new Map(running.flatMap((info) => (info.Mounts ?? []).map(({ Name }) => [Name, info])));
    const records = [...this.saved.all.values()].filter((each) => each.stack === stack && each.slot === '1');
    const latest = new Map<string, LeftVolume>();
    for (const record of records.sort((a, b) => b.sinceMs - a.sinceMs)) {
      const { volume, service, target, sinceMs } = record;
      const found = latest.has(`${service} ${target}`) ? undefined : await this.context.docker().inspectVolume(volume);
      if (!found) continue;
      const isWritten = await this.hasData(record, found.Mountpoint);
      const user = users.get(volume);
      const foreignWriter =
        user && !identityOf(nameOf(user), user.Labels, this.context.owner) ? nameOf(user) : undefined;
      if (isWritten || user)
        latest.set(`${service} ${target}`, { volume, service, target, sinceMs, isWritten, foreignWriter });
    }
    return [...latest.values()];
  }

  /**
   * Records a container's anonymous volumes. Pass `task` for a container that has never run: its new volumes then hold
   * only what the image put there, and a digest of that is kept.
   */
  async note({ id }: Pick<ContainerView, 'id'>, task?: Assignment): Promise<void> {
    const { docker, owner } = this.context;
    const info = await docker().inspectContainer(id);
    const { stack = '', service, slot } = originOf(info?.Config.Labels) ?? {};
    if (!info || slot === undefined) return;
    const isTask = identityOf(info.Name.slice(1), info.Config.Labels, owner) !== undefined;
    const lineage = isTask ? info.Config.Labels[LINEAGE_LABEL] : undefined;
    const origin = { stack, service: `${stack}_${service}`, slot, sinceMs: Date.parse(info.Created), lineage };
    const shared = await this.volumesOf(info.HostConfig.VolumesFrom ?? []);
    for (const { Name: volume = '', Destination, Source } of info.Mounts) {
      if (!isAnonymous(volume) || shared.has(volume)) continue;
      const isPinned = task?.container.mounts?.some((mount) => mount.type === 'volume' && mount.source === volume);
      const isFresh =
        task &&
        !isPinned &&
        !this.get(volume)?.isWritten &&
        (this.get(volume)?.sinceMs ?? origin.sinceMs) === origin.sinceMs;
      if (!isFresh && this.get(volume)) continue;
      const contents = isFresh ? { imageFiles: (await this.disk.list(Source))?.digest } : {};
      await this.saved.save(volume, { volume, ...origin, target: normalTarget(Destination), ...contents });
    }
  }

  /**
   * Before a container is created, mounts the slot's earlier anonymous volumes in it. Before its first start, records
   * its new ones.
   */
  async prepare(task: Assignment, container?: ContainerView): Promise<Assignment> {
    const hasNone = this.withoutVolumes.delete(task.id);
    if (container) {
      if (container.status === 'created' && !hasNone) await this.note(container, task);
      return task;
    }
    const { mounts = [] } = task.container;
    const taken = new Set(mounts.map(({ target }) => normalTarget(target)));
    const ofImage = (await this.imageVolumes(task)).filter((target) => !taken.has(target));
    const isAnonymousMount = (mount: Mount): boolean =>
      mount.type === 'volume' && (!mount.source || isAnonymous(mount.source));
    if (ofImage.length === 0 && !mounts.some(isAnonymousMount)) {
      this.withoutVolumes.add(task.id);
      return task;
    }
    // Every container counts: an agent that has just started has yet to record those of Compose or an earlier node.
    await this.noteAll();
    const inherit = async (mount: Mount): Promise<Mount | undefined> => {
      if (mount.type !== 'volume' || mount.source) return undefined;
      const source = await this.inherited(task, normalTarget(mount.target));
      return source === undefined ? undefined : { ...mount, source };
    };
    const listed = await Promise.all(mounts.map(async (mount) => (await inherit(mount)) ?? mount));
    const added = await Promise.all(ofImage.map((target) => inherit({ type: 'volume', target })));
    return {
      ...task,
      container: {
        ...task.container,
        labels: { ...task.container.labels, [LINEAGE_LABEL]: task.lineage ?? 'first' },
        mounts: [...listed, ...added.filter((mount) => mount !== undefined)],
      },
    };
  }

  /**
   * The volumes that have data, of those in `folders`. Each `docker compose down` and `up` leaves one more volume, so of
   * those that no task has written only the latest for each target counts.
   */
  private async toMark(folders: Map<string, string>): Promise<Map<string, AnonymousVolume>> {
    const found = new Map<string, AnonymousVolume>();
    for (const record of [...this.saved.all.values()].filter(mayNeedMark).sort((a, b) => b.sinceMs - a.sinceMs)) {
      const { volume, service, target, isWritten } = record;
      const [key, folder] = [isWritten ? volume : `${service} ${target}`, folders.get(volume)];
      if (folder && !found.has(key) && (await this.hasData(record, folder))) found.set(key, record);
    }
    return new Map([...found.values()].map((record) => [record.volume, record]));
  }

  private async hasData({ isWritten, imageFiles = NO_FILES }: AnonymousVolume, folder: string): Promise<boolean> {
    return isWritten === true || (await this.disk.list(folder))?.digest !== imageFiles;
  }

  private async noteIfNew({ Id, Mounts, Labels }: Docker.ContainerInfo): Promise<void> {
    const hasNew = Mounts?.some(({ Name = '' }) => isAnonymous(Name) && !this.get(Name));
    if (hasNew && originOf(Labels)) await this.note({ id: Id });
  }

  /** The volumes that come through `volumes_from`. They go on belonging to the container that has them first. */
  private async volumesOf(containers: string[]): Promise<Set<string | undefined>> {
    const api = this.context.docker();
    const found = await Promise.all(containers.map((from) => api.inspectContainer(from.split(':')[0] ?? '')));
    return new Set(found.flatMap((info) => info?.Mounts ?? []).map(({ Name }) => Name));
  }

  private async imageVolumes(task: Assignment): Promise<string[]> {
    const image = await this.context.docker().inspectImage(imageOf(task));
    return Object.keys(image?.Config?.Volumes ?? {}).map(normalTarget);
  }

  /**
   * The slot's latest volume at that target, preferring the service's own lineage. Overlapping runs of a job don't
   * share a volume.
   */
  private async inherited(
    { service, slot, lineage = 'first' }: Assignment,
    target: string,
  ): Promise<string | undefined> {
    const { docker, owner } = this.context;
    const isOwn = (record: AnonymousVolume): number => Number(record.lineage === lineage);
    const candidates = [...this.saved.all.values()]
      .filter((each) => each.service === service && each.slot === withoutRun(slot) && each.target === target)
      .filter((each) => (each.lineage ?? lineage) === lineage)
      .sort((a, b) => isOwn(b) - isOwn(a) || b.sinceMs - a.sinceMs);
    for (const record of candidates) {
      if (!(await docker().inspectVolume(record.volume))) {
        await this.saved.save(record.volume, undefined);
        continue;
      }
      const users = withoutRun(slot) === slot ? [] : await usersOfVolume(docker(), owner, record.volume);
      const isOtherRun = (name: string): boolean =>
        name.startsWith(`${service}.`) && !name.startsWith(`${service}.${slot}.`);
      if (users.some(({ isRunning, name }) => isRunning && isOtherRun(name))) continue;
      if (!record.lineage) await this.saved.save(record.volume, { ...record, lineage });
      return record.volume;
    }
    return undefined;
  }
}
