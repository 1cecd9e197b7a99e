import { readFile, readlink, stat } from 'node:fs/promises';

/** The same for the processes of one running Linux host, whoever's they are. Nothing on any other system. */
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
