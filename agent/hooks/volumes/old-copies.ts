import type Docker from 'dockerode';
import { z } from 'zod';
import { isVolumeName } from '../../../shared/model/storage.ts';
import { MARK_FOLDER } from '../../../shared/protocol/staging.ts';
import type { MoveMark } from '../../../shared/protocol/volume-marks.ts';
import { FIND_CHANGED_COPIES, MARK_VOLUME } from '../../../shared/protocol/volumes.ts';
import type { Cancel } from '../../../shared/util/clock.ts';
import { KeyedMutex } from '../../../shared/util/keyed-mutex.ts';
import { withDeadline } from '../../../shared/util/wait.ts';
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

/** How long the agent reads an old copy. It is within the time that the manager waits for a call. */
const READ_TIMEOUT_MS = 20_000;
/** Berth removes its own folders from a copy as that goes out of use, and FAT rounds times by this much. */
const SETTLE_MS = 2000;

const OldCopy = z.object({
  /** The time of the mark that took it out of use. */
  atMs: z.number(),
  /** Its last task still ran when the mark came. */
  wasInUse: z.boolean().optional(),
  /**
   * Its files when the agent first saw it out of use. Undefined until no task writes to it any more, and null if it
   * could not be read then.
   */
  files: z.object({ digest: z.string(), wereChanged: z.boolean() }).nullish(),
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
        const answers = await Promise.all(asked.map(({ name, atMs }) => this.hasChanged(name, atMs)));
        const namesWith = (answer: boolean | undefined): string[] =>
          asked.flatMap(({ name }, index) => (answers[index] === answer ? name : []));
        return { changed: namesWith(true), unread: namesWith(undefined) };
      }),
    ];
  }

  /** Takes the digests that are still missing, and tries again later if a task has yet to stop. It never rejects. */
  async takeDigests(): Promise<void> {
    const { clock, log } = this.parts.context;
    // Under its own key, so that no mark waits while a large copy is read.
    await this.mutex.take('digests', async () => {
      this.cancelRetry?.();
      try {
        for (const [name, copy] of this.saved.all) {
          if (copy.files !== undefined || (await this.writersOf(name)).some(isRunning)) continue;
          const files = await this.filesOf(name, copy);
          await this.mutex.take(FILE, async () => {
            if (this.saved.all.get(name) === copy) await this.saved.save(name, { ...copy, files });
          });
        }
      } catch (error) {
        // The engine's return calls this again.
        return log.debug({ err: error }, "can't record the files of an old copy");
      }
      const isDue = [...this.saved.all.values()].some(({ files }) => files === undefined);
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
      if (atMs <= (known?.atMs ?? -Infinity)) return;
      if (role !== 'live')
        await this.saved.save(name, { atMs, wasInUse: (await this.lastUseMs(name, atMs)) === Infinity });
      else if (known) await this.saved.save(name, undefined);
    });
    void this.takeDigests();
    return {};
  }

  /** Undefined for a volume, and for a host volume that the node no longer offers. */
  private pathOf(name: string): string | undefined {
    return isVolumeName(name) ? undefined : findBoundPath(this.parts.context, name);
  }

  /** Undefined if the copy can't be read. With no record of its files, their times decide. */
  private async hasChanged(name: string, atMs: number): Promise<boolean | undefined> {
    const saved = this.saved.all.get(name);
    const copy = saved?.atMs === atMs ? saved : { atMs };
    if (copy.files?.wereChanged) return true;
    const now = await this.filesOf(name, { atMs });
    if (!now) return undefined;
    return copy.files ? copy.files.digest !== now.digest : now.wereChanged;
  }

  /** A node that was away gets its mark late, so the files' times say what has happened to them in the meantime. */
  private async filesOf(name: string, { atMs, wasInUse }: OldCopy): Promise<NonNullable<OldCopy['files']> | null> {
    const { context, disk } = this.parts;
    const path = await this.readablePathOf(name);
    if (!path) return null;
    const read = withDeadline(
      context.clock,
      READ_TIMEOUT_MS,
      (late) => disk.summarize(path, late),
      new Error('too slow'),
    );
    const summary = await read.catch(() => undefined);
    if (!summary) return null;
    const wereChanged = !wasInUse && summary.changedAtMs > (await this.lastUseMs(name, atMs)) + SETTLE_MS;
    return { digest: summary.digest, wereChanged };
  }

  /**
   * When the copy went out of use: at its mark, or when a task from before that ended. Infinity while such a task runs.
   */
  private async lastUseMs(name: string, atMs: number): Promise<number> {
    let lastMs = atMs;
    for (const { Id } of await this.writersOf(name)) {
      const state = (await this.parts.context.docker().inspectContainer(Id))?.State;
      if (state && Date.parse(state.StartedAt) <= atMs)
        lastMs = Math.max(lastMs, state.Running ? Infinity : Date.parse(state.FinishedAt));
    }
    return lastMs;
  }

  /** The tasks' containers, running or not, that mount the copy for writing. */
  private async writersOf(name: string): Promise<Docker.ContainerInfo[]> {
    const { context } = this.parts;
    const path = this.pathOf(name);
    return (await context.docker().listContainers()).filter(
      (info) =>
        identityOf(nameOf(info), info.Labels, context.owner) &&
        info.Mounts?.some(({ Name, Source, RW }) => RW && (path ? `${Source}/`.startsWith(`${path}/`) : Name === name)),
    );
  }

  private async readablePathOf(name: string): Promise<string | undefined> {
    const { context, disk } = this.parts;
    if (isVolumeName(name)) return (await context.docker().inspectVolume(name))?.Mountpoint;
    const path = this.pathOf(name);
    // This also shows that the path is on no mount that hangs.
    const [found] = path ? await disk.look([path]) : [];
    return found && found.kind !== 'missing' ? path : undefined;
  }
}
