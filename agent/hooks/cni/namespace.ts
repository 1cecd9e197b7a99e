// Keeps a task's network namespace until the plugins' DEL has run, with a bind mount of its own. Docker drops the
// namespace when it stops, and without one `bridge` leaves its NAT rules behind and `host-device` its device's name.
import { mkdir, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { isMounted } from '../../util/mount-points.ts';
import { run } from '../../util/programs.ts';

const FOLDER = '/run/berth-cni';

/** Undefined if the namespace was never kept, or the host has rebooted since. */
export async function keptNamespace(taskId: string): Promise<string | undefined> {
  const path = join(FOLDER, taskId);
  return (await isMounted(path)) ? path : undefined;
}

export async function dropNamespace(taskId: string): Promise<void> {
  const path = join(FOLDER, taskId);
  if (await isMounted(path)) await run('umount', ['--lazy', path]);
  await rm(path, { force: true });
}

/** `netns` is Docker's path of the namespace. */
export async function keepNamespace(taskId: string, netns: string): Promise<void> {
  const path = join(FOLDER, taskId);
  await dropNamespace(taskId);
  await mkdir(FOLDER, { recursive: true, mode: 0o700 });
  await writeFile(path, '');
  await run('mount', ['--bind', netns, path]);
}
