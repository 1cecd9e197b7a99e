import type { Assignment } from '../../../shared/model/task.ts';
import { backOffMs } from '../../../shared/util/back-off.ts';
import { type Cancel, every } from '../../../shared/util/clock.ts';
import { diskUsage } from '../../../shared/util/disk-usage.ts';
import { messageOf } from '../../../shared/util/errors.ts';
import { formatBytes } from '../../../shared/util/quantity.ts';
import { imageKeyOf } from '../../docker/image.ts';
import { engineFolders } from '../../docker/storage.ts';
import { HostFiles } from '../../util/host-files.ts';
import type { HostContext } from '../context.ts';
import type { ImageCollector } from './collector.ts';
import { type ImageFetcher, namesOf } from './fetcher.ts';

const DEFAULT_BUDGET_BYTES = 10 * 1024 ** 3;
/** The share of Docker's disk that a pre-pull leaves free, and the share below which pre-pulled images are removed. */
const LEAST_FREE = { toPull: 0.2, toKeep: 0.1 };
/** While it is pulled, an image is on the disk both compressed and unpacked. */
const PULL_OVERHEAD = 2;
/** An image that didn't fit is tried again once there is more than this many times the room. */
const MORE_ROOM = 1.25;
const WATCH_EVERY_MS = 1000;
export const RECHECK_MS = 300_000;
/** As often as the config file is read. */
const BUDGET_EVERY_MS = 10_000;
/** Each try may count against a registry's quota, so they are far apart. */
const RETRY_MS = { first: 2 * RECHECK_MS, most: 24 * 3_600_000 };

export interface Disk {
  freeBytes: number;
  totalBytes: number;
}

interface Parts {
  context: Pick<HostContext, 'clock' | 'log' | 'config' | 'session'>;
  fetcher: Pick<ImageFetcher, 'has' | 'prePull'>;
  collector: Pick<ImageCollector, 'prePulledBytes' | 'setPrePulls' | 'removePrePulled'>;
  /** Gives a function that measures the disk of the engine's images. */
  findDisk(): Promise<() => Promise<Disk | undefined>>;
}

/** The measure is undefined for an engine whose folders the agent can't see. Such a node pre-pulls nothing. */
export async function findImageDisk({ docker }: Pick<HostContext, 'docker'>): ReturnType<Parts['findDisk']> {
  const folders = await engineFolders(await docker().info(), new HostFiles('/'));
  return async () => {
    const [disk] = await diskUsage(folders.slice(-1));
    return disk && { freeBytes: disk.freeBytes, totalBytes: disk.usedBytes + disk.freeBytes };
  };
}

/**
 * Pulls the images of the services that this node would take over from a lost one. It pulls one at a time, within the
 * budget `images.pre_pull`, and never at the cost of the space that running services may need.
 */
export class PrePulls {
  private readonly parts: Parts;
  private wanted: Assignment[] = [];
  /** By image: the pre-pulls that failed or didn't fit. One that didn't fit waits for more room than it had. */
  private readonly failed = new Map<string, { count: number; retryAtMs: number; roomBytes: number }>();
  private current: { key: string; abort: AbortController } | undefined;
  private working: Promise<void> | undefined;
  private isDue = false;
  /** Whether the disk was too full to keep pre-pulled images, when it was last measured. */
  private isTight = false;
  private cancelRecheck: Cancel | undefined;

  constructor(parts: Parts) {
    this.parts = parts;
  }

  /** Replaces the tasks whose images are wanted. The most important comes first. */
  set(tasks: Assignment[]): void {
    const byKey = new Map(tasks.map((task) => [imageKeyOf(task), task]));
    this.wanted = [...byKey.values()];
    for (const key of this.failed.keys()) if (!byKey.has(key)) this.failed.delete(key);
    if (this.current && !byKey.has(this.current.key)) this.current.abort.abort();
    this.keepWanted();
    this.cancelRecheck ??= this.watch();
    this.workSoon();
  }

  async stop(): Promise<void> {
    this.cancelRecheck?.();
    this.wanted = [];
    this.isDue = false;
    this.current?.abort.abort();
    await this.working;
  }

  private get budgetBytes(): number {
    return this.parts.context.config().images?.pre_pull ?? DEFAULT_BUDGET_BYTES;
  }

  /** Finds images that were pruned and a disk that has filled. A new budget gives the images that failed a new try. */
  private watch(): Cancel {
    const { clock } = this.parts.context;
    let { budgetBytes } = this;
    const cancels = [
      every(clock, RECHECK_MS, () => this.workSoon()),
      every(clock, BUDGET_EVERY_MS, () => {
        if (budgetBytes === this.budgetBytes) return;
        budgetBytes = this.budgetBytes;
        this.failed.clear();
        this.workSoon();
      }),
    ];
    return () => {
      for (const cancel of cancels) cancel();
    };
  }

  /** A wanted image is kept past `keep_unused`, even if the node has it from a task that has left. */
  private keepWanted(): void {
    this.parts.collector.setPrePulls(this.isOff ? [] : this.wanted.flatMap(namesOf));
  }

  private get isOff(): boolean {
    return this.isTight || this.budgetBytes === 0;
  }

  private workSoon(): void {
    this.isDue = true;
    this.working ??= this.workWhileDue();
  }

  private async workWhileDue(): Promise<void> {
    while (this.isDue) {
      this.isDue = false;
      await this.work().catch((error: unknown) =>
        this.parts.context.log.debug({}, `can't pre-pull images now: ${messageOf(error)}`),
      );
    }
    this.working = undefined;
  }

  private async work(): Promise<void> {
    const { context, collector, fetcher } = this.parts;
    const { wanted } = this;
    const engine = context.session();
    if (!engine || (wanted.length === 0 && collector.prePulledBytes() === 0)) return;
    const measure = await this.parts.findDisk();
    const disk = await measure();
    this.isTight = !disk || disk.freeBytes < disk.totalBytes * LEAST_FREE.toKeep;
    this.keepWanted();
    await collector.removePrePulled(this.isOff ? 0 : this.budgetBytes);
    for (const task of this.isOff ? [] : wanted) {
      const isLacking = !(await fetcher.has(task, engine));
      if (this.wanted !== wanted) return;
      if (isLacking) await this.pullIfRoom(task, measure);
    }
  }

  private async pullIfRoom(task: Assignment, measure: () => Promise<Disk | undefined>): Promise<void> {
    const { context, collector, fetcher } = this.parts;
    const { clock, log } = context;
    const [key, about] = [imageKeyOf(task), { service: task.service, image: task.container.image }];
    const { freeBytes = 0, totalBytes = 0 } = (await measure()) ?? {};
    const leftInBudget = this.budgetBytes - collector.prePulledBytes('wanted');
    const roomBytes = Math.min(leftInBudget, (freeBytes - totalBytes * LEAST_FREE.toPull) / PULL_OVERHEAD);
    const last = this.failed.get(key) ?? { count: 0, retryAtMs: -Infinity, roomBytes: 0 };
    if (roomBytes <= last.roomBytes || clock.monotonicMs() < last.retryAtMs || !this.wanted.includes(task)) return;
    const abort = new AbortController();
    let isTooLarge = false;
    this.current = { key, abort };
    const cancelWatch = every(clock, WATCH_EVERY_MS, async () => {
      isTooLarge ||= freeBytes - ((await measure())?.freeBytes ?? 0) > roomBytes * PULL_OVERHEAD;
      if (isTooLarge) abort.abort();
    });
    let failure: string | undefined;
    try {
      await fetcher.prePull(task, abort.signal).finally(cancelWatch);
      isTooLarge = collector.prePulledBytes('wanted') > this.budgetBytes;
      await collector.removePrePulled(this.budgetBytes);
    } catch (error) {
      if (abort.signal.aborted && !isTooLarge) return;
      failure = messageOf(error);
    } finally {
      this.current = undefined;
    }
    const limit = roomBytes === leftInBudget ? 'images.pre_pull has left' : "Docker's disk can spare";
    if (isTooLarge) failure = `it is larger than the ${formatBytes(roomBytes)} that ${limit}`;
    if (failure === undefined) return log.info(about, 'pre-pulled the image of a service that may move to this node');
    log.warn(about, `can't pre-pull an image: ${failure}`);
    const retryAtMs = clock.monotonicMs() + backOffMs(last.count, RETRY_MS.first, RETRY_MS.most);
    this.failed.set(key, { count: last.count + 1, retryAtMs, roomBytes: isTooLarge ? roomBytes * MORE_ROOM : 0 });
  }
}
