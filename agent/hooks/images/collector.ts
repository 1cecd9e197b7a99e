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
 * the fetch added. `prePulledBytes` is the size of a pre-pulled image, until a task needs it.
 */
const Fetched = z.record(
  z.string(),
  z.object({ names: z.array(z.string()), unusedSinceMs: z.number().optional(), prePulledBytes: z.number().optional() }),
);
type Entry = z.infer<typeof Fetched>[string];

export type Purpose = 'task' | 'pre-pull';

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
  /** The names of the images to pre-pull. Until a manager has sent them, no pre-pulled image counts as unused. */
  private prePulls: string[] | undefined;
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
  async track(name: string, fetch: () => Promise<void>, purpose: Purpose = 'task'): Promise<void> {
    const earlier = await listImages(this.context.docker());
    await fetch();
    const image = await findImage(this.context.docker(), name);
    if (!image) return;
    const before = earlier.find(({ id }) => id === image.id);
    const own = this.fetched.get(image.id);
    if (before && !own) return;
    const added = image.names.filter((each) => !before?.names.includes(each));
    const listed =
      purpose === 'pre-pull' && (!before || own?.prePulledBytes !== undefined)
        ? await listImages(this.context.docker())
        : [];
    const prePulledBytes = listed.find(({ id }) => id === image.id)?.bytes;
    this.fetched.set(image.id, { names: [...new Set([...(own?.names ?? []), ...added])], prePulledBytes });
    this.save();
    this.sweepSoon();
  }

  setNeeded(names: string[]): void {
    const needed = [...new Set(names)].sort();
    if (sameContent(needed, this.needed)) return;
    this.needed = needed;
    this.sweepSoon();
  }

  setPrePulls(names: string[]): void {
    if (sameContent(names, this.prePulls)) return;
    this.prePulls = names;
    this.sweepSoon();
  }

  /** The size of the pre-pulled images that no task has needed: of all, or of those that the manager still wants. */
  prePulledBytes(which?: 'wanted'): number {
    const entries = [...this.fetched.values()].filter(({ unusedSinceMs }) => !which || unusedSinceMs === undefined);
    return entries.reduce((sum, { prePulledBytes = 0 }) => sum + prePulledBytes, 0);
  }

  /** Removes pre-pulled images until the rest fit in `budgetBytes`: first the unwanted ones, then the latest. */
  removePrePulled(budgetBytes: number): Promise<void> {
    return this.sweeps.take(FILE, async () => {
      if (this.prePulledBytes() === 0) return;
      const { needed } = this;
      await this.sweep(this.keepMs());
      const isWanted = ([, { unusedSinceMs }]: [string, Entry]): number => Number(unusedSinceMs === undefined);
      for (const [id, entry] of [...this.fetched].reverse().sort((a, b) => isWanted(a) - isWanted(b))) {
        // If the node's tasks have changed meanwhile, one of them may need the image now.
        if (!needed || this.needed !== needed || this.prePulledBytes() <= budgetBytes) break;
        if (entry.prePulledBytes && (await this.remove(this.context.docker(), id, entry))) this.fetched.delete(id);
      }
      this.save();
    });
  }

  sweepSoon(): void {
    this.retries = 0;
    this.sweepIn(SETTLE_MS);
  }

  /** Removes every fetched image that can be removed, without waiting for `keep_unused`. */
  async leave(): Promise<void> {
    this.needed = [];
    this.prePulls = [];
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
    const { needed, prePulls, fetched, context } = this;
    if (!needed || fetched.size === 0) return;
    const api = context.docker();
    const entries = [...fetched];
    const ids = [...fetched.keys()];
    const neededIds = await namedAmong(api, ids, needed);
    const otherIds = ids.filter((id) => !neededIds.has(id));
    const wantedIds = await namedAmong(api, otherIds, prePulls ?? []);
    let isAnyInUse = false;
    for (const [id, entry] of entries) {
      // If the needed images have changed meanwhile, `setNeeded` has asked for another sweep.
      if (this.needed !== needed || this.stopped) return;
      const nowMs = context.clock.nowMs();
      if (neededIds.has(id)) entry.prePulledBytes = undefined;
      const isKept = neededIds.has(id) || wantedIds.has(id) || (!prePulls && entry.prePulledBytes !== undefined);
      entry.unusedSinceMs = isKept ? undefined : Math.min(entry.unusedSinceMs ?? nowMs, nowMs);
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

/** Those of the images that have one of the names. It stops asking the engine once it has found them all. */
async function namedAmong(api: DockerClient, ids: string[], names: string[]): Promise<Set<string>> {
  const named = new Set<string>();
  for (const name of names) {
    if (named.size === ids.length) break;
    const image = await findImage(api, name).catch(unlessInvalid);
    if (image && ids.includes(image.id)) named.add(image.id);
  }
  return named;
}

/**
 * For `catch`: ignores an invalid image name, so that one task with a misspelt image doesn't stop the collection for
 * good.
 */
function unlessInvalid(error: unknown): undefined {
  if (error instanceof EngineError ? error.kind === 'refused' : hasStatus(error, 400)) return undefined;
  throw error;
}
