import { type Dirent, readFileSync } from 'node:fs';
import { readdir, readFile, readlink, realpath, stat } from 'node:fs/promises';
import { dirname, join, relative, resolve } from 'node:path';
import { hasCode } from '../../shared/util/fs.ts';
import { formatBytes } from '../../shared/util/quantity.ts';

/** Gives undefined in place of a "no such file" error. /sys answers ENODEV for a device that is being unplugged. */
export function ifThere<Found>(looking: Promise<Found>): Promise<Found | undefined> {
  return looking.catch((error: unknown) => {
    if (hasCode(error, 'ENOENT', 'ENOTDIR', 'ENODEV')) return undefined;
    throw error;
  });
}

/**
 * Reads a host's files below a root folder, which tests replace. A missing file gives an empty result, and any other
 * error is thrown.
 */
export class HostFiles {
  private readonly root: string;

  constructor(root: string) {
    this.root = root;
  }

  locate(path: string): string {
    return join(this.root, path);
  }

  async text(path: string): Promise<string | undefined> {
    return (await ifThere(readFile(this.locate(path), 'utf8')))?.trim();
  }

  async has(path: string): Promise<boolean> {
    return (await ifThere(stat(this.locate(path)))) !== undefined;
  }

  /** The folder's entries, sorted by name. */
  async entries(folder: string): Promise<Dirent[]> {
    const entries = await ifThere(readdir(this.locate(folder), { withFileTypes: true }));
    return (entries ?? []).sort((a, b) => (a.name < b.name ? -1 : 1));
  }

  async names(folder: string): Promise<string[]> {
    return (await this.entries(folder)).map(({ name }) => name);
  }

  /** Follows a symbolic link by one step only. */
  async linkTarget(link: string): Promise<string | undefined> {
    const target = await ifThere(readlink(this.locate(link)));
    return target && resolve(dirname(link), target);
  }

  async realPath(path: string): Promise<string | undefined> {
    const real = await ifThere(realpath(this.locate(path)));
    return real && join('/', relative(await realpath(this.root), real));
  }
}

export const MAX_FILE_BYTES = 128 * 1024;

const CAUSES: Record<string, string> = {
  ENOENT: 'no such file',
  ENOTDIR: 'no such file',
  EACCES: 'permission denied',
  ERR_ENCODING_INVALID_ENCODED_DATA: 'it is not UTF-8 text; save it as UTF-8',
};

/**
 * Reads a config file. A pipe is refused, because the file will be read again. Errors give the cause without the path.
 */
export async function readSmallFile(path: string): Promise<string> {
  try {
    const found = await stat(path);
    if (!found.isFile()) throw new Error('it is not a plain file');
    if (found.size > MAX_FILE_BYTES) throw new Error(`it is larger than the limit of ${formatBytes(MAX_FILE_BYTES)}`);
    return new TextDecoder('utf-8', { fatal: true }).decode(await readFile(path));
  } catch (error) {
    const cause = CAUSES[(error as NodeJS.ErrnoException).code ?? ''];
    throw cause ? new Error(cause) : error;
  }
}

/**
 * Reads a small file such as one in /proc, and gives '' if it doesn't exist. The read is synchronous, because the thread
 * pool would cost more than the read itself.
 */
export function textOf(path: string): string {
  try {
    return readFileSync(path, 'utf8');
  } catch (error) {
    if (hasCode(error, 'ENOENT', 'ESRCH')) return '';
    throw error;
  }
}
