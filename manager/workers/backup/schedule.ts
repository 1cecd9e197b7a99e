import { mkdir, readdir, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { encryptBackup } from '../../../shared/util/backup-file.ts';
import { onSchedule } from '../../../shared/util/cron-timer.ts';
import { messageOf } from '../../../shared/util/errors.ts';
import { writePrivateFile } from '../../../shared/util/fs.ts';
import type { ApiParts } from '../../api/context.ts';
import { runWorker } from '../run.ts';
import { takeContent } from './content.ts';

export interface BackupOptions {
  cron: string;
  folder: string;
  keep: number;
  secret: Buffer;
}

/** Gives the new file. Only this cluster's own files are counted and removed, and only once the new one is on disk. */
async function backUp(parts: ApiParts, { folder, keep, secret }: BackupOptions): Promise<string> {
  const prefix = `berth-${parts.state.cluster.id}-`;
  const name = `${prefix}${new Date(parts.clock.nowMs()).toISOString().replace(/[-:]|\.\d+/g, '')}.backup`;
  await mkdir(folder, { recursive: true, mode: 0o700 });
  const isOwn = (other: string, ending: RegExp): boolean =>
    other.startsWith(prefix) && ending.test(other.slice(prefix.length));
  // What a manager left that was killed as it wrote one.
  for (const draft of await readdir(folder))
    if (isOwn(draft, /^\d{8}T\d{6}Z\.backup\.new$/)) await rm(join(folder, draft));
  await writePrivateFile(join(folder, name), await encryptBackup(await takeContent(parts), secret));
  const isEarlier = (other: string): boolean => other !== name && isOwn(other, /^\d{8}T\d{6}Z\.backup$/);
  const newestFirst = (await readdir(folder)).filter(isEarlier).sort().reverse();
  for (const old of newestFirst.slice(keep - 1)) await rm(join(folder, old));
  return join(folder, name);
}

/** Not during a restore, when new backups would push out those that may be wanted instead. */
export function scheduleBackups(parts: ApiParts, options: BackupOptions): void {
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
    parts.loop.post((tx) => tx.emit({ ...event, actor: 'manager' }));
  };
  runWorker(parts, (signal) =>
    signal.addEventListener(
      'abort',
      onSchedule(options.cron, () => void run()),
    ),
  );
}
