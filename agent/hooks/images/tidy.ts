import { z } from 'zod';
import { shippedTag } from '../../../shared/model/image.ts';
import { sameContent } from '../../../shared/util/canonical.ts';
import type { Cancel } from '../../../shared/util/clock.ts';
import { messageOf } from '../../../shared/util/errors.ts';
import type { DockerClient } from '../../docker/client.ts';
import { EngineError } from '../../docker/engine.ts';
import { ApiError } from '../../docker/errors.ts';
import { KeptFile } from '../../util/kept-file.ts';
import type { HostContext } from '../context.ts';
import { findImage, isInUse, listImages, removeName } from './engine-images.ts';

const FILE = 'images.json';
export const DEFAULT_KEEP_MS = 24 * 3_600_000;
/** Lets a burst of changes, such as an update's, pass as one. */
const SETTLE_MS = 1000;
/** For a setting or a clock that has changed, and the longest wait for an image that is due and can't be removed yet. */
const RECHECK_MS = 3_600_000;

/** By id: the images that the node has only because Berth fetched them, with the names that this gave them. */
const Fetched = z.record(z.string(), z.object({ names: z.array(z.string()), unusedSinceMs: z.number().optional() }));
type Entry = z.infer<typeof Fetched>[string];

type Context = Pick<HostContext, 'state' | 'clock' | 'log' | 'docker'>;

/** Removes the images that Berth fetched, once no task has needed them for a while. In doubt, an image stays. */
export class Tidier {
  private readonly context: Context;
  private readonly keepMs: () => number;
  private readonly fetched: Map<string, Entry>;
  private readonly file: KeptFile;
  /** Unknown until a manager has said, and until then nothing is removed. */
  private wanted: string[] | undefined;
  private timer: { atMs: number; cancel: Cancel } | undefined;
  private sweeping: Promise<void> = Promise.resolve();
  private retryMs = SETTLE_MS;
  private stopped = false;

  static async open(context: Context, keepMs: () => number): Promise<Tidier> {
    let fetched: z.infer<typeof Fetched> = {};
    try {
      fetched = Fetched.parse(JSON.parse((await context.state.read(FILE)) ?? '{}'));
    } catch {
      context.log.warn(
        {},
        `${context.state.pathOf(FILE)} can't be read, so the images that were fetched so far will stay`,
      );
    }
    return new Tidier(context, keepMs, fetched);
  }

  private constructor(context: Context, keepMs: () => number, fetched: z.infer<typeof Fetched>) {
    this.context = context;
    this.keepMs = keepMs;
    this.fetched = new Map(Object.entries(fetched));
    this.file = new KeptFile(context, { name: FILE }, { text: JSON.stringify(fetched), taskIds: [] });
  }

  /** Runs a pull or a load, and notes its image unless the engine had that already under any name. */
  async noting(name: string, fetch: () => Promise<void>): Promise<void> {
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
    this.lookSoon();
  }

  want(names: string[]): void {
    const wanted = [...new Set(names)].sort();
    if (sameContent(wanted, this.wanted)) return;
    this.wanted = wanted;
    this.lookSoon();
  }

  lookSoon(): void {
    this.retryMs = SETTLE_MS;
    this.lookIn(SETTLE_MS);
  }

  /** Removes at once all that can be. */
  async leave(): Promise<void> {
    this.wanted = [];
    await this.queueSweep(() => 0);
  }

  async stop(): Promise<void> {
    this.stopped = true;
    this.timer?.cancel();
    await this.file.close();
  }

  private lookIn(delayMs: number): void {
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

  /** Soon at first, since a busy engine may still be removing the image's last container. */
  private tryAgain(): void {
    this.retryMs = Math.min(2 * this.retryMs, RECHECK_MS);
    this.lookIn(this.retryMs);
  }

  private queueSweep(keepMs: () => number): Promise<void> {
    this.sweeping = this.sweeping
      .then(() => this.sweep(keepMs()))
      .catch((error: unknown) => {
        this.context.log.debug({}, `can't clean up images now: ${messageOf(error)}`);
        this.tryAgain();
      })
      .finally(() => this.save());
    return this.sweeping;
  }

  private async sweep(keepMs: number): Promise<void> {
    const { wanted, fetched, context } = this;
    if (!wanted || fetched.size === 0) return;
    const api = context.docker();
    const entries = [...fetched];
    const needed = new Set<string | undefined>();
    for (const name of wanted) needed.add((await findImage(api, name).catch(unlessInvalid))?.id);
    let isAnyHeld = false;
    for (const [id, entry] of entries) {
      // Whatever changed has asked for another look.
      if (this.wanted !== wanted || this.stopped) return;
      const nowMs = context.clock.nowMs();
      entry.unusedSinceMs = needed.has(id) ? undefined : Math.min(entry.unusedSinceMs ?? nowMs, nowMs);
      if (entry.unusedSinceMs === undefined) continue;
      const leftMs = entry.unusedSinceMs + keepMs - nowMs;
      if (leftMs > 0) this.lookIn(Math.min(leftMs, RECHECK_MS));
      else if (!(await this.remove(api, id, entry))) isAnyHeld = true;
      else if (fetched.get(id) === entry) fetched.delete(id);
    }
    if (isAnyHeld) this.tryAgain();
  }

  /** Whether Berth is done with it. */
  private async remove(api: DockerClient, id: string, { names }: Entry): Promise<boolean> {
    const image = await findImage(api, id);
    if (!image) return true;
    try {
      if (image.names.some((name) => !names.includes(name))) {
        // Someone has made it theirs, and it stays.
        for (const name of image.names) if (name.startsWith(shippedTag(''))) await removeName(api, name);
        return true;
      }
      if (await isInUse(api, id)) return false;
      // By name where it has one, so that a tag that is added meanwhile saves it.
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

/** One task with a misspelt image must not stop the clean-up for good. */
function unlessInvalid(error: unknown): undefined {
  if (error instanceof EngineError ? error.kind === 'refused' : error instanceof ApiError && error.status === 400)
    return undefined;
  throw error;
}
