// The dashboard's built files.
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { PROGRAM_ROOT } from '../../shared/program/files.ts';
import { Refusal } from '../../shared/util/errors.ts';
import { hasCode } from '../../shared/util/fs.ts';

/** Found from the package's root, since this code may run from its source or from a bundle. */
export function pageFolder(): string {
  return join(PROGRAM_ROOT, 'dist', 'dashboard');
}

const read = new Map<string, Promise<Buffer>>();

/** A file is read once and kept: anyone may ask for it, and must not be able to keep the disk busy. */
export function pageFile(name: string): Promise<Buffer> {
  const content =
    read.get(name) ??
    readFile(join(pageFolder(), name)).catch((error: unknown) => {
      read.delete(name);
      if (!hasCode(error, 'ENOENT')) throw error;
      throw new Refusal('not-found', 'the dashboard has not been built; run "npm run build"');
    });
  read.set(name, content);
  return content;
}
