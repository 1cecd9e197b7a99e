import { posix } from 'node:path';
import type Docker from 'dockerode';
import { z } from 'zod';
import type { Mount } from '../../../shared/model/mount.ts';
import { isAnonymous } from '../../../shared/model/storage.ts';
import type { Assignment } from '../../../shared/model/task.ts';
import type { LeftVolume } from '../../../shared/protocol/volumes.ts';
import type { ContainerView } from '../../docker/engine.ts';
import { imageOf } from '../../docker/image.ts';
import { identityOf, ownerFilter } from '../../docker/labels.ts';
import type { HostContext } from '../context.ts';
import { Holdings } from '../holdings.ts';
import { originOf, withoutRun } from './container-origin.ts';
import { type Disk, NO_FILES } from './disk.ts';
import { usersOfVolume } from './engine-volumes.ts';

const FILE = 'anonymous-volumes.json';
const LINEAGE_LABEL = 'berth.lineage';

/** Whose an anonymous volume is. Docker forgets that when the container is removed. */
const AnonymousVolume = z.object({
  volume: z.string(),
  stack: z.string(),
  service: z.string(),
  /** Without a job's run. */
  slot: z.string(),
  target: z.string(),
  /** When the first container that had it was made. */
  sinceMs: z.number(),
  /** Its service's. Left out: Compose, Swarm or another cluster made it, and the first service of that name gets it. */
  lineage: z.string().optional(),
  /** The digest of the files that the image put there. Left out: any file in it was written by a container. */
  imageFiles: z.string().optional(),
  isWritten: z.boolean().optional(),
});

export type AnonymousVolume = z.infer<typeof AnonymousVolume>;

function tidy(target: string): string {
  return posix.resolve('/', target);
}

/** Passes a slot's anonymous volumes from each container to the next, from a Compose project's containers too. */
export class AnonymousVolumes {
  private readonly context: HostContext;
  private readonly disk: Disk;
  private readonly saved: Holdings<AnonymousVolume>;

  private constructor(context: HostContext, disk: Disk, saved: Holdings<AnonymousVolume>) {
    this.context = context;
    this.disk = disk;
    this.saved = saved;
  }

  static async open(context: HostContext, disk: Disk): Promise<AnonymousVolumes> {
    return new AnonymousVolumes(context, disk, await Holdings.open(context.state, FILE, AnonymousVolume));
  }

  get(volume: string): AnonymousVolume | undefined {
    return this.saved.all.get(volume);
  }

  async markWritten(volume: string): Promise<void> {
    const record = this.get(volume);
    if (record && !record.isWritten) await this.saved.save(volume, { ...record, isWritten: true });
  }

  /** Notes the volumes of every service's containers, while those still say whose they are. Gives the containers. */
  async noteAll(): Promise<Docker.ContainerInfo[]> {
    const containers = await this.context.docker().listContainers();
    for (const info of containers) await this.noteIfNew(info);
    return containers;
  }

  /** Those that are still there. The rest are forgotten. */
  async list(): Promise<AnonymousVolume[]> {
    await this.noteAll();
    const gone = new Set(this.saved.all.keys());
    for (const { Name } of await this.context.docker().listVolumes()) gone.delete(Name);
    if (gone.size > 0) await this.saved.saveAll(new Map([...gone].map((volume) => [volume, undefined])));
    return [...this.saved.all.values()];
  }

  /** For each target of each service of a stack, the latest volume of its first replica, if that has data or may yet get some. */
  async leftBy(stack: string): Promise<LeftVolume[]> {
    const running = (await this.noteAll()).filter(({ State }) => State === 'running');
    const inUse = new Set(running.flatMap(({ Mounts }) => Mounts ?? []).map(({ Name }) => Name));
    const records = [...this.saved.all.values()].filter((each) => each.stack === stack && each.slot === '1');
    const latest = new Map<string, LeftVolume>();
    for (const record of records.sort((a, b) => b.sinceMs - a.sinceMs)) {
      const { volume, service, target, sinceMs, imageFiles = NO_FILES } = record;
      const found = latest.has(`${service} ${target}`) ? undefined : await this.context.docker().inspectVolume(volume);
      if (!found) continue;
      const isWritten = record.isWritten === true || (await this.disk.list(found.Mountpoint))?.digest !== imageFiles;
      if (isWritten || inUse.has(volume))
        latest.set(`${service} ${target}`, { volume, service, target, sinceMs, isWritten });
    }
    return [...latest.values()];
  }

  /** `task` is given for a container that has never run, whose new volumes hold only what the image put there. */
  async note({ id }: Pick<ContainerView, 'id'>, task?: Assignment): Promise<void> {
    const { docker, owner } = this.context;
    const info = await docker().inspectContainer(id);
    const { stack = '', service, slot } = originOf(info?.Config.Labels) ?? {};
    if (!info || slot === undefined) return;
    const isOurs = identityOf(info.Name.slice(1), info.Config.Labels, owner) !== undefined;
    const lineage = isOurs ? info.Config.Labels[LINEAGE_LABEL] : undefined;
    const whose = { stack, service: `${stack}_${service}`, slot, sinceMs: Date.parse(info.Created), lineage };
    const borrowed = await this.volumesOf(info.HostConfig.VolumesFrom ?? []);
    for (const { Name: volume = '', Destination, Source } of info.Mounts) {
      if (!isAnonymous(volume) || borrowed.has(volume)) continue;
      const isPinned = task?.container.mounts?.some((mount) => mount.type === 'volume' && mount.source === volume);
      const isFresh =
        task &&
        !isPinned &&
        !this.get(volume)?.isWritten &&
        (this.get(volume)?.sinceMs ?? whose.sinceMs) === whose.sinceMs;
      if (!isFresh && this.get(volume)) continue;
      const contents = isFresh ? { imageFiles: (await this.disk.list(Source))?.digest } : {};
      await this.saved.save(volume, { volume, ...whose, target: tidy(Destination), ...contents });
    }
  }

  async prepare(task: Assignment, container?: ContainerView): Promise<Assignment> {
    if (container) {
      if (container.status === 'created') await this.note(container, task);
      return task;
    }
    const { docker, owner } = this.context;
    const { mounts = [], settings } = task.container;
    const taken = new Set(mounts.map(({ target }) => tidy(target)));
    const ofImage = (await this.imageVolumes(task)).filter((target) => !taken.has(target));
    const isOpen = (mount: Mount): boolean => mount.type === 'volume' && (!mount.source || isAnonymous(mount.source));
    if (ofImage.length === 0 && !mounts.some(isOpen)) return task;
    const name = [
      `${task.service}.${withoutRun(task.slot)}`,
      ...(settings?.containerName ? [settings.containerName] : []),
    ];
    for (const info of await docker().listContainers({ label: ownerFilter(owner), name })) await this.noteIfNew(info);
    const inherit = async (mount: Mount): Promise<Mount | undefined> => {
      if (mount.type !== 'volume' || mount.source) return undefined;
      const source = await this.inherited(task, tidy(mount.target));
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

  private async noteIfNew({ Id, Mounts, Labels }: Docker.ContainerInfo): Promise<void> {
    const hasNew = Mounts?.some(({ Name = '' }) => isAnonymous(Name) && !this.get(Name));
    if (hasNew && originOf(Labels)) await this.note({ id: Id });
  }

  /** What `volumes_from` brought stays its owner's. */
  private async volumesOf(lenders: string[]): Promise<Set<string | undefined>> {
    const api = this.context.docker();
    const found = await Promise.all(lenders.map((lender) => api.inspectContainer(lender.split(':')[0] ?? '')));
    return new Set(found.flatMap((info) => info?.Mounts ?? []).map(({ Name }) => Name));
  }

  private async imageVolumes(task: Assignment): Promise<string[]> {
    const image = await this.context.docker().inspectImage(imageOf(task));
    return Object.keys(image?.Config?.Volumes ?? {}).map(tidy);
  }

  /** The slot's latest volume at that target. Runs of a job that overlap don't share one. */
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
