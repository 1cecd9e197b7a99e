import { posix } from 'node:path';
import type Docker from 'dockerode';
import { z } from 'zod';
import type { Mount } from '../../shared/model/mount.ts';
import type { Assignment } from '../../shared/model/task.ts';
import { isAnonymous } from '../../shared/volumes.ts';
import type { HostContext } from '../facilities/context.ts';
import { Holdings } from '../facilities/holdings.ts';
import { identityOf, ownerFilter } from '../runtime/docker/labels.ts';
import { inspectContainer, inspectImage, listContainers } from '../runtime/docker/lookups.ts';
import type { ContainerView } from '../runtime/engine.ts';
import { imageOf } from '../runtime/image.ts';
import { findVolume, listVolumes, usersOfVolume } from './engine-volumes.ts';

const FILE = 'anonymous-volumes.json';
const LINEAGE_LABEL = 'berth.lineage';

const Heirloom = z.object({
  volume: z.string(),
  stack: z.string(),
  service: z.string(),
  /** Without a job's run. */
  slot: z.string(),
  target: z.string(),
  /** When the first container that had it was made. Under an older agent each task of a slot had its own. */
  sinceMs: z.number(),
  /** Its service's. Left out: an older agent made it, and the first to ask gets it. */
  lineage: z.string().optional(),
});

export type Heirloom = z.infer<typeof Heirloom>;

function tidy(target: string): string {
  return posix.resolve('/', target);
}

function withoutRun(slot: string): string {
  return slot.replace(/-\d+$/, '');
}

/** Passes a slot's anonymous volumes from each container to the next. The engine makes the first, as under Compose. */
export class AnonymousVolumes {
  private readonly context: HostContext;
  private readonly saved: Holdings<Heirloom>;

  private constructor(context: HostContext, saved: Holdings<Heirloom>) {
    this.context = context;
    this.saved = saved;
  }

  static async open(context: HostContext): Promise<AnonymousVolumes> {
    return new AnonymousVolumes(context, await Holdings.open(context.state, FILE, Heirloom));
  }

  /** Those that are still there. The rest are forgotten. */
  async list(): Promise<Heirloom[]> {
    const { docker, owner } = this.context;
    for (const info of await listContainers(docker(), { label: ownerFilter(owner) })) await this.noteIfNew(info);
    const gone = new Set(this.saved.all.keys());
    for (const { Name } of await listVolumes(docker())) gone.delete(Name);
    for (const volume of gone) await this.saved.save(volume, undefined);
    return [...this.saved.all.values()];
  }

  async beforeRemove({ id }: Pick<ContainerView, 'id'>): Promise<void> {
    const { docker, owner } = this.context;
    const info = await inspectContainer(docker(), id);
    const identity = info && identityOf(info.Name.slice(1), info.Config.Labels, owner);
    if (!identity) return;
    const { 'berth.stack': stack = '', 'berth.service': service = '', [LINEAGE_LABEL]: lineage } = info.Config.Labels;
    const slot = withoutRun(identity.name.slice(service.length + 1, -identity.taskId.length - 1));
    const sinceMs = Date.parse(info.Created);
    const borrowed = await this.volumesOf(info.HostConfig.VolumesFrom ?? []);
    for (const { Name: volume = '', Destination } of info.Mounts) {
      if (this.isNew(volume) && !borrowed.has(volume))
        await this.saved.save(volume, { volume, stack, service, slot, target: tidy(Destination), sinceMs, lineage });
    }
  }

  async prepare(task: Assignment, container?: ContainerView): Promise<Assignment> {
    if (container && !container.anonymous) {
      // A new one has yet to be inspected, and one that is removed by hand gives no notice.
      if (container.status === 'created') await this.beforeRemove(container);
      return task;
    }
    const { docker, owner } = this.context;
    const { mounts = [], settings } = task.container;
    const slot = withoutRun(task.slot);
    const name = [`${task.service}.${slot}`, ...(settings?.containerName ? [settings.containerName] : [])];
    for (const info of await listContainers(docker(), { label: ownerFilter(owner), name })) await this.noteIfNew(info);
    const { lineage = 'first' } = task;
    const heirlooms = [...this.saved.all.values()]
      .filter((item) => item.service === task.service && item.slot === slot && (item.lineage ?? lineage) === lineage)
      .sort((a, b) => b.sinceMs - a.sinceMs);
    for (const item of heirlooms) if (!item.lineage) await this.saved.save(item.volume, { ...item, lineage });

    const taken = new Set(mounts.map(({ target }) => tidy(target)));
    const ofImage = (await this.imageVolumes(task)).filter((target) => !taken.has(target));
    if (ofImage.length === 0 && !mounts.some((mount) => mount.type === 'volume' && !mount.source)) return task;
    const inherit = async (mount: Mount): Promise<Mount | undefined> => {
      if (mount.type !== 'volume' || mount.source) return undefined;
      const source = await this.firstFree(task, heirlooms, tidy(mount.target));
      return source === undefined ? undefined : { ...mount, source };
    };
    const listed = await Promise.all(mounts.map(async (mount) => (await inherit(mount)) ?? mount));
    const added = await Promise.all(ofImage.map((target) => inherit({ type: 'volume', target })));
    return {
      ...task,
      container: {
        ...task.container,
        labels: { ...task.container.labels, [LINEAGE_LABEL]: lineage },
        mounts: [...listed, ...added.filter((mount) => mount !== undefined)],
      },
    };
  }

  private isNew(volume = ''): boolean {
    return isAnonymous(volume) && !this.saved.all.has(volume);
  }

  private async noteIfNew(info: Docker.ContainerInfo): Promise<void> {
    if (info.Mounts?.some(({ Name }) => this.isNew(Name))) await this.beforeRemove({ id: info.Id });
  }

  /** What `volumes_from` brought stays its owner's. */
  private async volumesOf(lenders: string[]): Promise<Set<string | undefined>> {
    const api = this.context.docker();
    const found = await Promise.all(lenders.map((lender) => inspectContainer(api, lender.split(':')[0] ?? '')));
    return new Set(found.flatMap((info) => info?.Mounts ?? []).map(({ Name }) => Name));
  }

  private async imageVolumes(task: Assignment): Promise<string[]> {
    const image = await inspectImage(this.context.docker(), imageOf(task));
    return Object.keys(image?.Config?.Volumes ?? {}).map(tidy);
  }

  /** Runs of a job that overlap don't share: there are as many volumes as there have been runs at once. */
  private async firstFree(task: Assignment, heirlooms: Heirloom[], target: string): Promise<string | undefined> {
    const { docker, owner } = this.context;
    const isJob = withoutRun(task.slot) !== task.slot;
    for (const { volume } of heirlooms.filter((item) => item.target === target)) {
      if (!(await findVolume(docker(), volume))) {
        await this.saved.save(volume, undefined);
        continue;
      }
      const users = isJob ? await usersOfVolume(docker(), owner, volume) : [];
      const ownPrefix = `${task.service}.${task.slot}.`;
      const isOtherRun = (name: string): boolean => name.startsWith(`${task.service}.`) && !name.startsWith(ownPrefix);
      if (!users.some(({ isRunning, name }) => isRunning && isOtherRun(name))) return volume;
    }
    return undefined;
  }
}
