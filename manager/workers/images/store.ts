import { statfs } from 'node:fs/promises';
import type { Readable } from 'node:stream';
import { MAX_IMAGE_BYTES } from '../../../shared/model/image.ts';
import { takeApart } from '../../../shared/model/image-archive.ts';
import type { Cancel } from '../../../shared/util/clock.ts';
import { InputError, Refusal } from '../../../shared/util/errors.ts';
import { hasCode } from '../../../shared/util/fs.ts';
import { KeyedMutex } from '../../../shared/util/keyed-mutex.ts';
import { formatBytes } from '../../../shared/util/quantity.ts';
import { dropsImage, namedImages } from '../../core/images/uses.ts';
import { runWorker, type WorkerContext } from '../run.ts';
import { checkImage, diffIdsOf, volumesOf } from './archive.ts';
import { ImageFolder } from './folder.ts';

/**
 * How long an uploaded image or layer is kept for the deploy that it was sent for, which may have others to send first.
 */
export const UNCLAIMED_MS = 6 * 3_600_000;
/** Disk space that uploads leave free for the cluster's store, which is on the same disk. */
const RESERVE_BYTES = 256 * 1024 ** 2;
const MAX_UPLOADS = 8;

type Parts = Omit<WorkerContext, 'dispatcher'> & { folder: string };

/**
 * The images that were shipped to the manager for its nodes. An image is kept while any record names it, and a layer
 * while any image has it.
 */
export class ImageStore {
  private readonly parts: Parts;
  private readonly folder: ImageFolder;
  private readonly maxBytes: number;
  /** The stored images by id, each with the time until which it is kept even if no record names it. */
  private readonly keptUntilMs = new Map<string, number>();
  /** The layers whose image is still to come, each with the time until which it is kept. */
  private readonly layersKeptUntilMs = new Map<string, number>();
  /** Checks and removals run one at a time, so that an image's removal can't hit its next upload. */
  private readonly mutex = new KeyedMutex();
  private uploads = 0;
  /** Aborted while nothing may be deleted. */
  private active = AbortSignal.abort();
  private cancelSweep: Cancel | undefined;

  constructor(parts: Parts, maxBytes: number = MAX_IMAGE_BYTES) {
    this.parts = parts;
    this.folder = new ImageFolder(parts.folder);
    this.maxBytes = maxBytes;
  }

  async open(): Promise<void> {
    const { loop, stopping } = this.parts;
    await this.folder.create();
    await this.folder.removeDrafts();
    await this.recheck(await this.folder.ids());
    loop.listen((changes) => {
      if (changes.some(dropsImage)) void this.sweep();
    });
    stopping.addEventListener('abort', () => this.cancelSweep?.());
    runWorker(this.parts, (signal) => {
      this.active = signal;
      void this.sweep([...this.keptUntilMs.keys()]);
    });
    await this.mutex.settled();
  }

  has(id: string): boolean {
    return this.keptUntilMs.has(id);
  }

  /** Whether the image is stored. If so, it is kept for the deploy that asked. */
  async reserve(id: string): Promise<boolean> {
    await this.recheck([id]);
    if (this.has(id)) this.keepForDeploy(this.keptUntilMs, id);
    return this.has(id);
  }

  /** Like `reserve`, for a layer. */
  reserveLayer(digest: string): Promise<boolean> {
    return this.exclusively(async () => {
      const isStored = (await this.folder.layers()).has(digest);
      if (isStored) this.keepForDeploy(this.layersKeptUntilMs, digest);
      return isStored;
    });
  }

  /** Checks these images against the folder. */
  async recheck(ids: string[]): Promise<void> {
    await this.exclusively(() => this.readFolder(ids));
  }

  /** The layers that `read` can leave out, from the lowest up, as Docker names them. */
  async diffIds(id: string): Promise<string[]> {
    const image = await this.folder.image(id);
    return image ? diffIdsOf(image) : [];
  }

  /** The paths that the image declares as `VOLUME`. Undefined if it is not stored. */
  async volumes(id: string): Promise<string[] | undefined> {
    const image = await this.folder.image(id);
    return image && volumesOf(image);
  }

  /** An archive for `docker load` on an engine that has the image's first `skip` layers. */
  async read(id: string, skip = 0): Promise<Readable> {
    try {
      return await this.folder.read(id, skip);
    } catch (error) {
      if (!hasCode(error, 'ENOENT')) throw error;
      this.keptUntilMs.delete(id);
      const wayOut = 'deploy again from a machine that has the image, or with --pull to take a new build';
      throw new Refusal('not-found', `it no longer has it; ${wayOut}`);
    }
  }

  /** `source` is as `docker save` writes it. It may lack the layers that are stored already. */
  store(id: string, source: AsyncIterable<Buffer>): Promise<void> {
    return this.upload(async () => {
      const outline = await takeApart(this.withinLimits(source), (layer) => this.folder.saveLayer(layer));
      await this.exclusively(async () => {
        const stored = await this.folder.layers();
        const image = checkImage(id, outline, (layer) => stored.has(layer));
        await this.folder.saveImage(id, image);
        for (const layer of image.layers) this.layersKeptUntilMs.delete(layer);
        this.keepForDeploy(this.keptUntilMs, id);
      });
    });
  }

  storeLayer(digest: string, source: AsyncIterable<Buffer>): Promise<void> {
    return this.upload(async () => {
      await this.folder.saveLayer(this.withinLimits(source), digest);
      this.keepForDeploy(this.layersKeptUntilMs, digest);
    });
  }

  /**
   * Deletes the images that no record names and no deploy is expected for, and the layers that are then unused. An
   * image in `claimed` that a record now names has had its deploy, and is no longer kept for one.
   */
  async sweep(claimed: string[] = []): Promise<void> {
    const { loop, clock, log } = this.parts;
    await this.exclusively(async () => {
      const stored = await this.folder.ids();
      await this.readFolder(stored.filter((id) => !this.has(id)));
      const nowMs = clock.monotonicMs();
      const unwanted = await loop.read((state) => {
        if (this.active.aborted) return undefined;
        const named = stored.length > 0 ? namedImages(state) : new Set<string>();
        for (const id of claimed) if (named.has(id) && this.has(id)) this.keptUntilMs.set(id, 0);
        const due = stored.filter((id) => !named.has(id) && (this.keptUntilMs.get(id) ?? 0) <= nowMs);
        // Forgotten within the same read of the state, so that no deploy can come to rely on them in between.
        for (const id of due) this.keptUntilMs.delete(id);
        return due;
      });
      for (const [layer, untilMs] of this.layersKeptUntilMs) if (untilMs <= nowMs) this.layersKeptUntilMs.delete(layer);
      this.scheduleSweep();
      for (const id of unwanted ?? []) await this.folder.removeImage(id);
      // An upload's layers belong to no image until it ends. Its end brings another sweep.
      if (unwanted)
        await this.folder.removeUnusedLayers((layer) => this.uploads > 0 || this.layersKeptUntilMs.has(layer));
    }).catch((error: unknown) => log.warn({ err: error }, "can't delete an image that is no longer needed"));
  }

  private async readFolder(ids: string[]): Promise<void> {
    const whole = ids.length > 0 ? await this.folder.whole(ids) : [];
    for (const id of ids) {
      if (!whole.includes(id)) this.keptUntilMs.delete(id);
      else if (!this.has(id)) this.keepForDeploy(this.keptUntilMs, id);
    }
  }

  private async upload(work: () => Promise<void>): Promise<void> {
    if (this.uploads >= MAX_UPLOADS)
      throw new Refusal('unavailable', `the manager is taking ${MAX_UPLOADS} images already`);
    this.uploads++;
    try {
      await this.exclusively(() => this.folder.create());
      await work();
    } finally {
      this.uploads--;
      await this.sweep();
    }
  }

  private async *withinLimits(source: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
    let [bytes, checkedBytes] = [0, -Infinity];
    for await (const chunk of source) {
      bytes += chunk.length;
      if (bytes > this.maxBytes)
        throw new InputError(`the image is larger than the limit of ${formatBytes(this.maxBytes)}`);
      if (bytes - checkedBytes > RESERVE_BYTES / MAX_UPLOADS / 2) {
        checkedBytes = bytes;
        const { bavail, bsize } = await statfs(this.folder.path);
        if (bavail * bsize < RESERVE_BYTES)
          throw new Refusal(
            'conflict',
            `it would leave less than ${formatBytes(RESERVE_BYTES)} free on the manager's disk`,
          );
      }
      yield chunk;
    }
  }

  private keepForDeploy(keptUntilMs: Map<string, number>, key: string): void {
    keptUntilMs.set(key, this.parts.clock.monotonicMs() + UNCLAIMED_MS);
    this.scheduleSweep();
  }

  private scheduleSweep(): void {
    const { clock, stopping } = this.parts;
    this.cancelSweep?.();
    const waitsMs = [...this.keptUntilMs.values(), ...this.layersKeptUntilMs.values()]
      .map((untilMs) => untilMs - clock.monotonicMs())
      .filter((ms) => ms > 0);
    if (waitsMs.length === 0 || stopping.aborted) return;
    this.cancelSweep = clock.after(
      waitsMs.reduce((a, b) => Math.min(a, b)),
      () => void this.sweep(),
    );
  }

  private exclusively<Result>(work: () => Promise<Result>): Promise<Result> {
    return this.mutex.take(this.folder.path, work);
  }
}
