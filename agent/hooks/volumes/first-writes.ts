import type { Assignment, TaskReport } from '../../../shared/model/task.ts';
import { isFinal } from '../../../shared/model/task-state.ts';
import type { Cancel } from '../../../shared/util/clock.ts';
import { messageOf } from '../../../shared/util/errors.ts';
import { KeyedMutex } from '../../../shared/util/keyed-mutex.ts';
import type { ContainerView } from '../../docker/engine.ts';
import type { HostContext } from '../context.ts';
import type { AnonymousVolumes } from './anonymous.ts';
import { type Disk, NO_FILES } from './disk.ts';

/** The watch on one anonymous volume of one task. */
interface Watch {
  volume: string;
  folder: string;
  /** Undefined until the first check. */
  isWritten?: boolean;
  /** `ending` means that the task has ended, and the last check is in progress. */
  phase: 'watching' | 'ending' | 'ended';
  isCheckDue: boolean;
  /** By folder. */
  watchers: Map<string, Cancel>;
}

/**
 * Tells the manager when an anonymous volume is first written to, which pins its slot to this node. It uses inotify so
 * as to report at once: if the node is lost first, the manager starts the slot elsewhere without the data. A task's end
 * is reported only after a last check, because Redis, for one, writes its first file when it is stopped.
 */
export class FirstWrites {
  private readonly context: HostContext;
  private readonly disk: Disk;
  private readonly anonymous: AnonymousVolumes;
  private readonly mutex = new KeyedMutex();
  /** By task id, and then by volume. */
  private readonly watches = new Map<string, Map<string, Watch>>();
  /** By task id, the anonymous volumes that its container last had. */
  private readonly lastSeen = new Map<string, ContainerView['anonymous']>();

  constructor(context: HostContext, disk: Disk, anonymous: AnonymousVolumes) {
    this.context = context;
    this.disk = disk;
    this.anonymous = anonymous;
  }

  assigned(tasks: Assignment[]): void {
    const ids = new Set(tasks.map(({ id }) => id));
    for (const [id, watches] of this.watches) {
      if (ids.has(id)) continue;
      for (const watch of watches.values()) this.end(watch);
      this.watches.delete(id);
    }
    for (const id of this.lastSeen.keys()) if (!ids.has(id)) this.lastSeen.delete(id);
  }

  /**
   * Adds the task's own anonymous volumes to its report. Holds the report back while one of them has yet to be checked.
   */
  amend(report: TaskReport, task: Assignment, container: ContainerView | undefined): TaskReport | undefined {
    // A container that has stopped may be removed before the last check of its volumes.
    const anonymous = container ? container.anonymous : this.lastSeen.get(task.id);
    if (!anonymous) return report;
    if (container?.status === 'created') return { ...report, volumes: [] };
    this.lastSeen.set(task.id, anonymous);
    const own = anonymous.filter(({ name }) => (this.anonymous.get(name)?.service ?? task.service) === task.service);
    const watches = own.map(({ name, folder }) => this.watchOf(task.id, name, folder));
    for (const watch of isFinal(report.state) ? watches : []) {
      if (watch.phase !== 'watching') continue;
      watch.phase = 'ending';
      this.checkSoon(watch);
    }
    if (watches.some(({ isWritten, phase }) => isWritten === undefined || (phase === 'ending' && !isWritten)))
      return undefined;
    return {
      ...report,
      volumes: own.map(({ name, target }, index) => ({ name, target, isWritten: watches[index]?.isWritten === true })),
    };
  }

  private watchOf(taskId: string, volume: string, folder: string): Watch {
    const watches = this.watches.get(taskId) ?? new Map<string, Watch>();
    this.watches.set(taskId, watches);
    let watch = watches.get(volume);
    if (!watch) {
      watch = {
        volume,
        folder,
        isWritten: this.anonymous.get(volume)?.isWritten,
        phase: 'watching',
        isCheckDue: false,
        watchers: new Map(),
      };
      watches.set(volume, watch);
      this.checkSoon(watch);
    }
    return watch;
  }

  private checkSoon(watch: Watch): void {
    if (watch.isCheckDue || watch.isWritten) return;
    watch.isCheckDue = true;
    void this.mutex.take(watch.volume, async () => {
      watch.isCheckDue = false;
      const [before, isLast] = [watch.isWritten, watch.phase === 'ending'];
      watch.isWritten ||= await this.hasChanged(watch);
      if (watch.isWritten || isLast) this.end(watch);
      if (watch.isWritten !== before || isLast) this.context.reportsChanged();
      if (!watch.isWritten) return;
      const warn = (error: unknown): void =>
        this.context.log.warn({}, `can't note that a volume has data: ${messageOf(error)}`);
      await this.anonymous.markWritten(watch.volume).catch(warn);
    });
  }

  /**
   * Whether the volume differs from what the image put there. If not, its folders are watched. A volume that can't be
   * read or watched counts as written to.
   */
  private async hasChanged(watch: Watch): Promise<boolean> {
    const listing = await this.disk.list(watch.folder);
    if (listing?.digest !== (this.anonymous.get(watch.volume)?.imageFiles ?? NO_FILES)) return true;
    const unwatched = watch.phase === 'watching' ? listing.folders.filter((folder) => !watch.watchers.has(folder)) : [];
    try {
      for (const folder of unwatched)
        watch.watchers.set(
          folder,
          this.disk.watch(folder, () => this.checkSoon(watch)),
        );
    } catch {
      return true;
    }
    // Check again, since a file may have been created between the listing and the watch.
    return unwatched.length > 0 && this.hasChanged(watch);
  }

  private end(watch: Watch): void {
    watch.phase = 'ended';
    for (const cancel of watch.watchers.values()) cancel();
    watch.watchers.clear();
  }
}
