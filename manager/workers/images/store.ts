import { randomUUID } from 'node:crypto';
import { createWriteStream } from 'node:fs';
import { type FileHandle, mkdir, open, readdir, rename, rm, stat, statfs } from 'node:fs/promises';
import { join } from 'node:path';
import { MAX_IMAGE_BYTES } from '../../../shared/model/image.ts';
import type { Cancel } from '../../../shared/util/clock.ts';
import { InputError, Refusal } from '../../../shared/util/errors.ts';
import { hasCode } from '../../../shared/util/fs.ts';
import { KeyedMutex } from '../../../shared/util/keyed-mutex.ts';
import { formatBytes } from '../../../shared/util/quantity.ts';
import { dropsImage, namedImages } from '../../core/images/uses.ts';
import { runWorker, type WorkerContext } from '../run.ts';
import { repackImage } from './archive.ts';

/**
 * How long an uploaded image is kept for the deploy that it was sent for, which may have other images to send first.
 */
export const UNCLAIMED_MS = 6 * 3_600_000;
/** Disk space that uploads leave free for the cluster's store, which is on the same disk. */
const RESERVE_BYTES = 256 * 1024 ** 2;
const MAX_UPLOADS = 8;
const ARCHIVE = /^([0-9a-f]{64})\.tar$/;

type Parts = Omit<WorkerContext, 'dispatcher'> & { folder: string };

/** Where an image is stored, given the manager's folder. */
export function imagePathOf(folder: string, id: string): string {
  return join(folder, 'images', `${id.replace('sha256:', '')}.tar`);
}

/**
 * The images that were shipped to the manager for its nodes, in one file each. An image is kept while any record names
 * it.
 */
export class ImageStore {
  private readonly parts: Parts;
  private readonly folder: string;
  private readonly maxBytes: number;
  /** The stored images by id, each with the time until which it is kept even if no record names it. */
  private readonly keptUntilMs = new Map<string, number>();
  /** Renames and removals run one at a time, so that an image's removal can't hit its next upload. */
  private readonly mutex = new KeyedMutex();
  private uploads = 0;
  /** Aborted while nothing may be deleted. */
  private active = AbortSignal.abort();
  private cancelSweep: Cancel | undefined;

  constructor(parts: Parts, maxBytes: number = MAX_IMAGE_BYTES) {
    this.parts = parts;
    this.folder = join(parts.folder, 'images');
    this.maxBytes = maxBytes;
  }

  async open(): Promise<void> {
    const { loop, stopping } = this.parts;
    await mkdir(this.folder, { recursive: true, mode: 0o700 });
    for (const name of await readdir(this.folder)) {
      const hex = ARCHIVE.exec(name)?.[1];
      if (hex) this.keepForDeploy(`sha256:${hex}`);
      else if (name.endsWith('.part')) await rm(join(this.folder, name));
    }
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
    if (this.has(id)) this.keepForDeploy(id);
    return this.has(id);
  }

  /**
   * Checks these images against the folder: files may have been lost, or put back from a backup, while the manager ran.
   */
  recheck(ids: string[]): Promise<void> {
    return this.exclusively(async () => {
      for (const id of new Set(ids)) {
        if (!(await stat(this.pathOf(id)).catch(() => undefined))) this.keptUntilMs.delete(id);
        else if (!this.has(id)) this.keepForDeploy(id);
      }
    });
  }

  async read(id: string): Promise<FileHandle> {
    try {
      return await open(this.pathOf(id));
    } catch (error) {
      if (!hasCode(error, 'ENOENT')) throw error;
      this.keptUntilMs.delete(id);
      throw new Refusal('not-found', 'it no longer has it; deploy again from a machine that has the image');
    }
  }

  async store(id: string, source: AsyncIterable<Buffer>): Promise<void> {
    if (this.uploads >= MAX_UPLOADS)
      throw new Refusal('unavailable', `the manager is taking ${MAX_UPLOADS} images already`);
    this.uploads++;
    const draft = join(this.folder, `${randomUUID()}.part`);
    try {
      await mkdir(this.folder, { recursive: true, mode: 0o700 });
      await repackImage(id, this.withinLimits(source), createWriteStream(draft, { mode: 0o600 }));
      await flush(draft);
      await this.exclusively(async () => {
        await rename(draft, this.pathOf(id));
        await flush(this.folder);
        this.keepForDeploy(id);
      });
    } finally {
      this.uploads--;
      await rm(draft, { force: true });
    }
  }

  /**
   * Deletes the images that no record names and no deploy is expected for. An image in `claimed` that a record now
   * names has had its deploy, and is no longer kept for one.
   */
  async sweep(claimed: string[] = []): Promise<void> {
    const { loop, clock, log } = this.parts;
    await this.exclusively(async () => {
      const unwanted = await loop.read((state) => {
        if (this.active.aborted) return [];
        const named = this.keptUntilMs.size > 0 ? namedImages(state) : new Set<string>();
        for (const id of claimed) if (named.has(id) && this.has(id)) this.keptUntilMs.set(id, 0);
        const due = [...this.keptUntilMs].filter(([id, untilMs]) => !named.has(id) && untilMs <= clock.monotonicMs());
        // Forgotten within the same read of the state, so that no deploy can come to rely on them in between.
        for (const [id] of due) this.keptUntilMs.delete(id);
        return due;
      });
      this.scheduleSweep();
      for (const [id] of unwanted) await rm(this.pathOf(id), { force: true });
    }).catch((error: unknown) => log.warn({ err: error }, "can't delete an image that is no longer needed"));
  }

  private async *withinLimits(source: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
    let [bytes, checkedBytes] = [0, -Infinity];
    for await (const chunk of source) {
      bytes += chunk.length;
      if (bytes > this.maxBytes)
        throw new InputError(`the image is larger than the limit of ${formatBytes(this.maxBytes)}`);
      if (bytes - checkedBytes > RESERVE_BYTES / MAX_UPLOADS / 2) {
        checkedBytes = bytes;
        const { bavail, bsize } = await statfs(this.folder);
        if (bavail * bsize < RESERVE_BYTES)
          throw new Refusal(
            'conflict',
            `it would leave less than ${formatBytes(RESERVE_BYTES)} free on the manager's disk`,
          );
      }
      yield chunk;
    }
  }

  private keepForDeploy(id: string): void {
    this.keptUntilMs.set(id, this.parts.clock.monotonicMs() + UNCLAIMED_MS);
    this.scheduleSweep();
  }

  private scheduleSweep(): void {
    const { clock, stopping } = this.parts;
    this.cancelSweep?.();
    const waitsMs = [...this.keptUntilMs.values()]
      .map((untilMs) => untilMs - clock.monotonicMs())
      .filter((ms) => ms > 0);
    if (waitsMs.length === 0 || stopping.aborted) return;
    this.cancelSweep = clock.after(
      waitsMs.reduce((a, b) => Math.min(a, b)),
      () => void this.sweep(),
    );
  }

  private exclusively(work: () => Promise<void>): Promise<void> {
    return this.mutex.take(this.folder, work);
  }

  private pathOf(id: string): string {
    return imagePathOf(this.parts.folder, id);
  }
}

async function flush(path: string): Promise<void> {
  const handle = await open(path);
  await handle.sync().finally(() => handle.close());
}
