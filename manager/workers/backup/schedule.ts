import { mkdir, readdir, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { encryptBackup } from '../../../shared/util/backup-file.ts';
import { onSchedule } from '../../../shared/util/cron-timer.ts';
import { messageOf } from '../../../shared/util/errors.ts';
import { writePrivateFile } from '../../../shared/util/fs.ts';
import { runWorker, type WorkerContext } from '../run.ts';

type Parts = Omit<WorkerContext, 'dispatcher'> & { takeBackup(): Promise<Buffer> };

/** When and where a manager writes backups by itself. */
export interface BackupOptions {
  cron: string;
  folder: string;
  /** How many backups to keep. */
  keep: number;
  secret: Buffer;
}

/**
 * Writes a backup and returns its path. Only this cluster's files are removed, and only once the new one is on disk.
 */
async function backUp(parts: Parts, { folder, keep, secret }: BackupOptions): Promise<string> {
  const prefix = `berth-${parts.state.cluster.id}-`;
  const name = `${prefix}${new Date(parts.clock.nowMs()).toISOString().replace(/[-:]|\.\d+/g, '')}.backup`;
  await mkdir(folder, { recursive: true, mode: 0o700 });
  const isOwn = (other: string, ending: RegExp): boolean =>
    other.startsWith(prefix) && ending.test(other.slice(prefix.length));
  // A manager that was killed while writing a backup leaves a partial file.
  for (const draft of await readdir(folder))
    if (isOwn(draft, /^\d{8}T\d{6}Z\.backup\.new$/)) await rm(join(folder, draft));
  await writePrivateFile(join(folder, name), await encryptBackup(await parts.takeBackup(), secret));
  const isEarlier = (other: string): boolean => other !== name && isOwn(other, /^\d{8}T\d{6}Z\.backup$/);
  const newestFirst = (await readdir(folder)).filter(isEarlier).sort().reverse();
  for (const old of newestFirst.slice(keep - 1)) await rm(join(folder, old));
  return join(folder, name);
}

/** No backup is taken while a restore waits: new backups would push out the ones that the operator may want instead. */
export function scheduleBackups(parts: Parts, options: BackupOptions): void {
  let isBusy = false;
  const run = async (): Promise<void> => {
    if (isBusy) return;
    isBusy = true;
    const event = await backUp(parts, options).then(
      (file) => ({ type: 'backup.taken', message: `a backup was written to ${file}` }),
      (error: unknown) => ({ type: 'backup.failed', message: `the scheduled backup failed: ${messageOf(error)}` }),
    );
    isBusy = false;
    if (event.type === 'backup.failed') parts.log.error({}, event.message);
    parts.loop.post((tx) => {
      const error = event.type === 'backup.failed' ? event.message : undefined;
      tx.state.notifications.tables.lastRun.put({ job: 'backup', atMs: tx.nowMs, error });
      tx.emit({ ...event, actor: 'manager' });
    });
  };
  runWorker(parts, (signal) =>
    signal.addEventListener(
      'abort',
      onSchedule(options.cron, () => void run()),
    ),
  );
}
