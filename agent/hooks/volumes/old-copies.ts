import { z } from 'zod';
import { isVolumeName } from '../../../shared/model/storage.ts';
import { MARK_FOLDER } from '../../../shared/protocol/staging.ts';
import type { MoveMark } from '../../../shared/protocol/volume-marks.ts';
import { FIND_CHANGED_COPIES, MARK_VOLUME } from '../../../shared/protocol/volumes.ts';
import type { Cancel } from '../../../shared/util/clock.ts';
import { KeyedMutex } from '../../../shared/util/keyed-mutex.ts';
import { identityOf } from '../../docker/labels.ts';
import { isRunning, nameOf } from '../../docker/views.ts';
import { PersistentMap } from '../../util/persistent-map.ts';
import type { HostContext } from '../context.ts';
import { type Handler, handle } from '../task-hook.ts';
import type { Copies } from './copies.ts';
import type { Disk } from './disk.ts';
import type { FolderMarks } from './staging/folder-marks.ts';
import { boundPathOf, findBoundPath } from './staging/live-data.ts';

const FILE = 'old-copies.json';
/** How often to look whether the last task on an old copy has stopped. */
const RETRY_MS = 1000;

const OldCopy = z.object({
  /** The time of the mark that took it out of use. */
  atMs: z.number(),
  /** Undefined until no task writes to it any more, and null if it could not be read then. */
  digest: z.string().nullish(),
});

type OldCopy = z.infer<typeof OldCopy>;

interface Parts {
  context: HostContext;
  disk: Disk;
  copies: Copies;
  folderMarks: FolderMarks;
}

/**
 * Takes the manager's marks, and remembers the files of each volume or folder that a mark takes out of use. So
 * `--use-original` can ask before it starts a service on a copy that someone has since changed or partly deleted.
 */
export class OldCopies {
  private readonly parts: Parts;
  /** By a volume's name, a path, or `host-volume:NAME`. */
  private readonly saved: PersistentMap<OldCopy>;
  private readonly mutex = new KeyedMutex();
  private cancelRetry: Cancel | undefined;
  private isStopped = false;

  private constructor(parts: Parts, saved: PersistentMap<OldCopy>) {
    this.parts = parts;
    this.saved = saved;
  }

  static async open(parts: Parts): Promise<OldCopies> {
    return new OldCopies(parts, await PersistentMap.open(parts.context.state, FILE, OldCopy));
  }

  handlers(): Handler[] {
    const { context, copies, folderMarks } = this.parts;
    return [
      handle(MARK_VOLUME, async (request, signal) => {
        await copies.markWhenFree(request, signal);
        return this.follow(request.volume, request.mark);
      }),
      handle(MARK_FOLDER, async ({ name, mark }) => {
        await folderMarks.set(boundPathOf(context, name), mark);
        return this.follow(name, mark);
      }),
      handle(FIND_CHANGED_COPIES, async ({ copies: asked }) => {
        const changed: string[] = [];
        for (const { name, atMs } of asked) {
          const { atMs: markedAtMs, digest } = this.saved.all.get(name) ?? {};
          if (digest && markedAtMs === atMs && digest !== (await this.digestOf(name))) changed.push(name);
        }
        return { changed };
      }),
    ];
  }

  /** Takes the digests that are still missing, and tries again later if a task has yet to stop. It never rejects. */
  async takeDigests(): Promise<void> {
    const { clock, log } = this.parts.context;
    await this.mutex.take(FILE, async () => {
      this.cancelRetry?.();
      try {
        for (const [name, copy] of this.saved.all) {
          if (copy.digest !== undefined) continue;
          if (!(await this.isWrittenByTask(name)))
            await this.saved.save(name, { ...copy, digest: await this.digestOf(name) });
        }
      } catch (error) {
        // The engine's return calls this again.
        return log.debug({ err: error }, "can't record the files of an old copy");
      }
      const isDue = [...this.saved.all.values()].some(({ digest }) => digest === undefined);
      if (isDue && !this.isStopped) this.cancelRetry = clock.after(RETRY_MS, () => void this.takeDigests());
    });
  }

  async forget(name: string): Promise<void> {
    if (this.saved.all.has(name)) await this.mutex.take(FILE, () => this.saved.save(name, undefined));
  }

  stop(): void {
    this.isStopped = true;
    this.cancelRetry?.();
  }

  /** A mark that is sent again, as for a volume that was deleted and created again, leaves the first digest in place. */
  private async follow(name: string, { role, atMs }: MoveMark): Promise<object> {
    await this.mutex.take(FILE, async () => {
      const known = this.saved.all.get(name);
      if (atMs > (known?.atMs ?? -Infinity) && (known || role !== 'live'))
        await this.saved.save(name, role === 'live' ? undefined : { atMs });
    });
    await this.takeDigests();
    return {};
  }

  /** Undefined for a volume, and for a host volume that the node no longer offers. */
  private pathOf(name: string): string | undefined {
    return isVolumeName(name) ? undefined : findBoundPath(this.parts.context, name);
  }

  private async isWrittenByTask(name: string): Promise<boolean> {
    const { context } = this.parts;
    const path = this.pathOf(name);
    const containers = (await context.docker().listContainers()).filter(
      (info) => isRunning(info) && identityOf(nameOf(info), info.Labels, context.owner),
    );
    return containers
      .flatMap(({ Mounts }) => Mounts ?? [])
      .some(({ Name, Source, RW }) => RW && (path ? `${Source}/`.startsWith(`${path}/`) : Name === name));
  }

  private async digestOf(name: string): Promise<string | null> {
    const { context, disk } = this.parts;
    if (isVolumeName(name)) {
      const volume = await context.docker().inspectVolume(name);
      return (volume && (await disk.sample(volume.Mountpoint))) ?? null;
    }
    const path = this.pathOf(name);
    if (!path) return null;
    // This also shows that the path is on no mount that hangs.
    const [found] = await disk.look([path]);
    return (found && found.kind !== 'missing' ? await disk.sample(path) : undefined) ?? null;
  }
}
