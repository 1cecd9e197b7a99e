import { open } from 'node:fs/promises';
import { messageOf } from '../../shared/util/errors.ts';
import { isDiskFull, writePrivateFile } from '../../shared/util/fs.ts';
import type { Log } from '../../shared/util/log.ts';

const RETRY_MS = 2000;

/** The last run's file has its block already, so most file systems take this when they are full. */
async function overwrite(path: string, text: string): Promise<void> {
  const file = await open(path, 'r+');
  try {
    await file.writeFile(text);
    await file.truncate(Buffer.byteLength(text));
  } finally {
    await file.close();
  }
}

/** Keeps the admin token's file up to date. A manager serves without it, and saves it as soon as it can. */
export class LocalTokenFile {
  token = '';
  private readonly path: string;
  private readonly log: Log;
  private saving = Promise.resolve();
  private retry: NodeJS.Timeout | undefined;

  constructor(path: string, log: Log) {
    this.path = path;
    this.log = log;
  }

  save(token = this.token): Promise<void> {
    this.token = token;
    this.saving = this.saving.then(() => this.write());
    return this.saving;
  }

  async close(): Promise<void> {
    await this.saving;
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
