import { open } from 'node:fs/promises';
import { messageOf } from '../../shared/util/errors.ts';
import { isDiskFull, writePrivateFile } from '../../shared/util/fs.ts';
import { KeyedMutex } from '../../shared/util/keyed-mutex.ts';
import type { Log } from '../../shared/util/log.ts';

const RETRY_MS = 2000;

/** Writes in place. The last run's file already has a block, so most file systems allow this when they are full. */
async function overwrite(path: string, text: string): Promise<void> {
  const file = await open(path, 'r+');
  try {
    await file.writeFile(text);
    await file.truncate(Buffer.byteLength(text));
  } finally {
    await file.close();
  }
}

/**
 * Keeps the file with the local admin token up to date. If it can't be written, the manager serves anyway and keeps
 * trying.
 */
export class LocalTokenFile {
  token = '';
  private readonly path: string;
  private readonly log: Log;
  private readonly mutex = new KeyedMutex();
  private retry: NodeJS.Timeout | undefined;

  constructor(path: string, log: Log) {
    this.path = path;
    this.log = log;
  }

  save(token = this.token): Promise<void> {
    this.token = token;
    return this.mutex.take(this.path, () => this.write());
  }

  async close(): Promise<void> {
    await this.mutex.settled();
    clearTimeout(this.retry);
  }

  private async write(): Promise<void> {
    const text = `${this.token}\n`;
    clearTimeout(this.retry);
    try {
      await writePrivateFile(this.path, text).catch((error: unknown) =>
        isDiskFull(error) ? overwrite(this.path, text).catch(() => Promise.reject(error)) : Promise.reject(error),
      );
      this.retry = undefined;
    } catch (error) {
      if (!this.retry) this.log.warn({}, `can't save the local token, and will keep trying: ${messageOf(error)}`);
      this.retry = setTimeout(() => void this.save(), RETRY_MS);
    }
  }
}
