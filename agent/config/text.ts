import { readFile, stat } from 'node:fs/promises';
import { formatBytes } from '../../shared/util/quantity.ts';

export const MAX_FILE_BYTES = 128 * 1024;

const CAUSES: Record<string, string> = {
  ENOENT: 'no such file',
  ENOTDIR: 'no such file',
  EACCES: 'permission denied',
  ERR_ENCODING_INVALID_ENCODED_DATA: 'it is not UTF-8 text; save it as UTF-8',
};

/** For files that are read again and again, which a pipe can't be. Its errors give the cause alone. */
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
