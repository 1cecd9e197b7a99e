import { randomUUID } from 'node:crypto';
import { createWriteStream } from 'node:fs';
import { type FileHandle, mkdir, open, readdir, rename, rm, stat, statfs } from 'node:fs/promises';
import { join } from 'node:path';
import { MAX_IMAGE_BYTES } from '../../../shared/model/image.ts';
import type { Cancel } from '../../../shared/util/clock.ts';
import { InputError, Refusal } from '../../../shared/util/errors.ts';
import { hasCode } from '../../../shared/util/fs.ts';
import { formatBytes } from '../../../shared/util/quantity.ts';
import type { ApiParts } from '../../api/context.ts';
import { dropsImage, namedImages } from '../../core/images/uses.ts';
import { runWorker } from '../run.ts';
import { repackImage } from './archive.ts';

/** How long an image waits for the deploy that it was sent for, which may have others to send first. */
export const UNCLAIMED_MS = 6 * 3_600_000;
/** Left free for the store, which lies on the same disk. */
const RESERVE_BYTES = 256 * 1024 ** 2;
const MAX_UPLOADS = 8;
const ARCHIVE = /^([0-9a-f]{64})\.tar$/;

type Parts = Pick<ApiParts, 'folder' | 'state' | 'loop' | 'clock' | 'log' | 'stopping'>;

/** The images that a manager holds for its nodes, a file each. One is kept while any record names it. */
export class ImageStore {
  private readonly parts: Parts;
  private readonly folder: string;
  private readonly maxBytes: number;
  /** For each image, until when it stays though nothing names it. */
  private readonly held = new Map<string, number>();
  /** Renames and removals take turns, so that an image's removal can't hit its next upload. */
  private turns: Promise<unknown> = Promise.resolve();
  private uploads = 0;
  /** Aborted while nothing may be deleted. */
  private working = AbortSignal.abort();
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
      if (hex) this.hold(`sha256:${hex}`);
      else if (name.endsWith('.part')) await rm(join(this.folder, name));
    }
    loop.listen((changes) => {
      if (changes.some(dropsImage)) void this.sweep();
    });
    stopping.addEventListener('abort', () => this.cancelSweep?.());
    runWorker(this.parts, (signal) => {
      this.working = signal;
      void this.sweep([...this.held.keys()]);
    });
    await this.turns;
  }

  has(id: string): boolean {
    return this.held.has(id);
  }

  /** Whether it is here. If so, it stays for the deploy that asked. */
  async reserve(id: string): Promise<boolean> {
    await this.recheck([id]);
    if (this.has(id)) this.hold(id);
    return this.has(id);
  }

  /** Goes by the files, which may have been lost, or put back from a backup, while the manager ran. */
  recheck(ids: string[]): Promise<void> {
    return this.inTurn(async () => {
      for (const id of new Set(ids)) {
        if (!(await stat(this.pathOf(id)).catch(() => undefined))) this.held.delete(id);
        else if (!this.has(id)) this.hold(id);
      }
    });
  }

  async read(id: string): Promise<FileHandle> {
    try {
      return await open(this.pathOf(id));
    } catch (error) {
      if (!hasCode(error, 'ENOENT')) throw error;
      this.held.delete(id);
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
      await repackImage(id, this.limited(source), createWriteStream(draft, { mode: 0o600 }));
      await flush(draft);
      await this.inTurn(async () => {
        await rename(draft, this.pathOf(id));
        await flush(this.folder);
        this.hold(id);
      });
    } finally {
      this.uploads--;
      await rm(draft, { force: true });
    }
  }

  /** Deletes what nothing names or waits for. The wait ends for those of `claimed` that are named now. */
  async sweep(claimed: string[] = []): Promise<void> {
    const { loop, clock, log } = this.parts;
    await this.inTurn(async () => {
      const unwanted = await loop.read((state) => {
        if (this.working.aborted) return [];
        const named = this.held.size > 0 ? namedImages(state) : new Set<string>();
        for (const id of claimed) if (named.has(id) && this.has(id)) this.held.set(id, 0);
        const due = [...this.held].filter(([id, untilMs]) => !named.has(id) && untilMs <= clock.monotonicMs());
        // In the same breath as the look at the state, so that no deploy gets in between.
        for (const [id] of due) this.held.delete(id);
        return due;
      });
      this.wakeLater();
      for (const [id] of unwanted) await rm(this.pathOf(id), { force: true });
    }).catch((error: unknown) => log.warn({ err: error }, "can't delete an image that is no longer needed"));
  }

  private async *limited(source: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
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

  private hold(id: string): void {
    this.held.set(id, this.parts.clock.monotonicMs() + UNCLAIMED_MS);
    this.wakeLater();
  }

  private wakeLater(): void {
    const { clock, stopping } = this.parts;
    this.cancelSweep?.();
    const waitsMs = [...this.held.values()].map((untilMs) => untilMs - clock.monotonicMs()).filter((ms) => ms > 0);
    if (waitsMs.length === 0 || stopping.aborted) return;
    this.cancelSweep = clock.after(
      waitsMs.reduce((a, b) => Math.min(a, b)),
      () => void this.sweep(),
    );
  }

  private inTurn(work: () => Promise<void>): Promise<void> {
    const done = this.turns.then(work);
    this.turns = done.catch(() => undefined);
    return done;
  }

  private pathOf(id: string): string {
    return join(this.folder, `${id.replace('sha256:', '')}.tar`);
  }
}

async function flush(path: string): Promise<void> {
  const handle = await open(path);
  await handle.sync().finally(() => handle.close());
}
