import { readFile, readlink, stat } from 'node:fs/promises';

/**
 * An id that is equal for all processes on one running Linux host and network namespace. Undefined on other systems.
 */
export async function thisSystem(): Promise<string | undefined> {
  try {
    const bootId = await readFile('/proc/sys/kernel/random/boot_id', 'utf8');
    return `${bootId.trim()} ${await readlink('/proc/self/ns/net')}`;
  } catch {
    return undefined;
  }
}

export async function inodeOf(path: string): Promise<string> {
  const { dev, ino } = await stat(path, { bigint: true });
  return `${dev}:${ino}`;
}
