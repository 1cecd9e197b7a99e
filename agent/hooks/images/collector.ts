import { z } from 'zod';
import { shippedTag } from '../../../shared/model/image.ts';
import { backOffMs } from '../../../shared/util/back-off.ts';
import { sameContent } from '../../../shared/util/canonical.ts';
import type { Cancel } from '../../../shared/util/clock.ts';
import { messageOf } from '../../../shared/util/errors.ts';
import { KeyedMutex } from '../../../shared/util/keyed-mutex.ts';
import type { DockerClient } from '../../docker/client.ts';
import { EngineError } from '../../docker/engine.ts';
import { ApiError, hasStatus } from '../../docker/errors.ts';
import { KeptFile } from '../../util/kept-file.ts';
import type { HostContext } from '../context.ts';
import { findImage, isInUse, listImages, removeName } from './engine-images.ts';

const FILE = 'images.json';
export const DEFAULT_KEEP_MS = 24 * 3_600_000;
/** A sweep waits this long, so that a burst of changes, such as an update's, needs only one. */
const SETTLE_MS = 1000;
/**
 * The longest time between sweeps while an image is unused. It bounds how late a change of `keep_unused` or of the
 * clock is noticed.
 */
const RECHECK_MS = 3_600_000;

/**
 * The file's format. By id, it has the images that the node has only because Berth fetched them, with the names that
 * the fetch added.
 */
const Fetched = z.record(z.string(), z.object({ names: z.array(z.string()), unusedSinceMs: z.number().optional() }));
type Entry = z.infer<typeof Fetched>[string];

type Context = Pick<HostContext, 'state' | 'clock' | 'log' | 'docker'>;

/**
 * Garbage-collects the images that Berth fetched, once no task has needed them for a while. In doubt, an image stays.
 */
export class ImageCollector {
  private readonly context: Context;
  private readonly keepMs: () => number;
  private readonly fetched: Map<string, Entry>;
  private readonly file: KeptFile;
  /**
   * The names of the images that the node's tasks need. Undefined until a manager has sent the tasks, and until then
   * nothing is removed.
   */
  private needed: string[] | undefined;
  private timer: { atMs: number; cancel: Cancel } | undefined;
  private readonly sweeps = new KeyedMutex();
  private retries = 0;
  private stopped = false;

  static async open(context: Context, keepMs: () => number): Promise<ImageCollector> {
    let fetched: z.infer<typeof Fetched> = {};
    try {
      fetched = Fetched.parse(JSON.parse((await context.state.read(FILE)) ?? '{}'));
    } catch {
      context.log.warn(
        {},
        `${context.state.pathOf(FILE)} can't be read, so the images that were fetched so far will stay`,
      );
    }
    return new ImageCollector(context, keepMs, fetched);
  }

  private constructor(context: Context, keepMs: () => number, fetched: z.infer<typeof Fetched>) {
    this.context = context;
    this.keepMs = keepMs;
    this.fetched = new Map(Object.entries(fetched));
    this.file = new KeptFile(context, { name: FILE }, { text: JSON.stringify(fetched), taskIds: [] });
  }

  /** Runs a pull or a load, and records its image for collection unless the engine already had it under any name. */
  async track(name: string, fetch: () => Promise<void>): Promise<void> {
    const earlier = await listImages(this.context.docker());
    await fetch();
    const image = await findImage(this.context.docker(), name);
    if (!image) return;
    const before = earlier.find(({ id }) => id === image.id);
    const own = this.fetched.get(image.id);
    if (before && !own) return;
    const added = image.names.filter((each) => !before?.names.includes(each));
    this.fetched.set(image.id, { names: [...new Set([...(own?.names ?? []), ...added])] });
    this.save();
    this.sweepSoon();
  }

  setNeeded(names: string[]): void {
    const needed = [...new Set(names)].sort();
    if (sameContent(needed, this.needed)) return;
    this.needed = needed;
    this.sweepSoon();
  }

  sweepSoon(): void {
    this.retries = 0;
    this.sweepIn(SETTLE_MS);
  }

  /** Removes every fetched image that can be removed, without waiting for `keep_unused`. */
  async leave(): Promise<void> {
    this.needed = [];
    await this.queueSweep(() => 0);
  }

  async stop(): Promise<void> {
    this.stopped = true;
    this.timer?.cancel();
    await this.file.close();
  }

  private sweepIn(delayMs: number): void {
    const { clock } = this.context;
    const atMs = clock.monotonicMs() + delayMs;
    if (this.stopped || this.fetched.size === 0 || (this.timer && this.timer.atMs <= atMs)) return;
    this.timer?.cancel();
    const cancel = clock.after(delayMs, () => {
      this.timer = undefined;
      void this.queueSweep(this.keepMs);
    });
    this.timer = { atMs, cancel };
  }

  /** The first retries come soon, since a busy engine may still be removing the image's last container. */
  private tryAgain(): void {
    this.sweepIn(backOffMs(++this.retries, SETTLE_MS, RECHECK_MS));
  }

  private queueSweep(keepMs: () => number): Promise<void> {
    return this.sweeps.take(FILE, async () => {
      try {
        await this.sweep(keepMs());
      } catch (error) {
        this.context.log.debug({}, `can't clean up images now: ${messageOf(error)}`);
        this.tryAgain();
      }
      this.save();
    });
  }

  private async sweep(keepMs: number): Promise<void> {
    const { needed, fetched, context } = this;
    if (!needed || fetched.size === 0) return;
    const api = context.docker();
    const entries = [...fetched];
    const neededIds = new Set<string | undefined>();
    for (const name of needed) neededIds.add((await findImage(api, name).catch(unlessInvalid))?.id);
    let isAnyInUse = false;
    for (const [id, entry] of entries) {
      // If the needed images have changed meanwhile, `setNeeded` has asked for another sweep.
      if (this.needed !== needed || this.stopped) return;
      const nowMs = context.clock.nowMs();
      entry.unusedSinceMs = neededIds.has(id) ? undefined : Math.min(entry.unusedSinceMs ?? nowMs, nowMs);
      if (entry.unusedSinceMs === undefined) continue;
      const leftMs = entry.unusedSinceMs + keepMs - nowMs;
      if (leftMs > 0) this.sweepIn(Math.min(leftMs, RECHECK_MS));
      else if (!(await this.remove(api, id, entry))) isAnyInUse = true;
      else if (fetched.get(id) === entry) fetched.delete(id);
    }
    if (isAnyInUse) this.tryAgain();
  }

  /** Gives true if the image need not be tracked any more, and false if its removal is to be tried again. */
  private async remove(api: DockerClient, id: string, { names }: Entry): Promise<boolean> {
    const image = await findImage(api, id);
    if (!image) return true;
    try {
      if (image.names.some((name) => !names.includes(name))) {
        // Someone has added a name of their own, so the image stays and only Berth's tag goes.
        for (const name of image.names) if (name.startsWith(shippedTag(''))) await removeName(api, name);
        return true;
      }
      if (await isInUse(api, id)) return false;
      // Remove by name where there is one, so that the image survives if someone tags it meanwhile.
      for (const name of image.names.length > 0 ? image.names : [id]) await removeName(api, name);
    } catch (error) {
      if (error instanceof ApiError) return false;
      throw error;
    }
    this.context.log.info({ image: image.names[0] ?? id }, 'removed an image that no task needs any more');
    return true;
  }

  private save(): void {
    if (!this.stopped) this.file.save({ text: JSON.stringify(Object.fromEntries(this.fetched)), taskIds: [] });
  }
}

/**
 * For `catch`: ignores an invalid image name, so that one task with a misspelt image doesn't stop the collection for
 * good.
 */
function unlessInvalid(error: unknown): undefined {
  if (error instanceof EngineError ? error.kind === 'refused' : hasStatus(error, 400)) return undefined;
  throw error;
}
