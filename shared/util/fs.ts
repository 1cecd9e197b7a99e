import { open, readFile, readlink, rename, rm, rmdir, stat } from 'node:fs/promises';
import { dirname } from 'node:path';

export function hasCode(error: unknown, ...codes: string[]): boolean {
  return error instanceof Error && 'code' in error && codes.includes(String(error.code));
}

/** Whether the error, or any error in its `cause` chain, says that the disk or quota is full. */
export function isDiskFull(error: unknown): boolean {
  return hasCode(error, 'ENOSPC', 'EDQUOT') || (error instanceof Error && isDiskFull(error.cause));
}

export function diskIsFull(path: string): Error {
  return Object.assign(new Error(`the disk that holds ${path} is full`), { code: 'ENOSPC' });
}

/** Replaces a file with mode 0600. After a power cut it holds the old text or the new, never a part. */
export async function writePrivateFile(path: string, text: string | Buffer): Promise<void> {
  const draft = await open(`${path}.new`, 'w', 0o600);
  try {
    await draft.writeFile(text);
    await draft.sync();
    await rename(`${path}.new`, path);
  } catch (error) {
    // On a full disk, the partial file would hold on to the last free space.
    await rm(`${path}.new`, { force: true });
    throw error;
  } finally {
    await draft.close();
  }
  const folder = await open(dirname(path), 'r');
  await folder.sync().finally(() => folder.close());
}

export async function readFileIfThere(path: string): Promise<string | undefined> {
  try {
    return await readFile(path, 'utf8');
  } catch (error) {
    if (hasCode(error, 'ENOENT')) return undefined;
    throw error;
  }
}

export async function removeIfEmpty(path: string): Promise<void> {
  await rmdir(path).catch((error: unknown) => {
    if (!hasCode(error, 'ENOENT', 'ENOTEMPTY', 'ENOTDIR', 'EBUSY')) throw error;
  });
}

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

const UNREADABLE: Record<string, string> = {
  ENOENT: 'no such file',
  ENOTDIR: 'no such file',
  EISDIR: 'it is a folder',
  EACCES: 'permission denied',
  ERR_ENCODING_INVALID_ENCODED_DATA: 'it is not UTF-8 text; save it as UTF-8',
};

/** Why a file could not be read, without its name, which Node's own message repeats. */
export function whyUnreadable(error: unknown): string {
  const code = (error as NodeJS.ErrnoException).code ?? 'unknown error';
  return UNREADABLE[code] ?? code;
}
