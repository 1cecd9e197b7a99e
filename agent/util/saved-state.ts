import { open, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { readFileIfThere, writePrivateFile } from '../../shared/util/fs.ts';

/**
 * The agent's folder in the data directory. A write or removal is atomic, and durable once it resolves. Callers must
 * not write the same file twice at once.
 */
export interface SavedState {
  pathOf(file: string): string;
  read(file: string): Promise<string | undefined>;
  write(file: string, text: string): Promise<void>;
  remove(file: string): Promise<void>;
}

export function folderState(folder: string): SavedState {
  const pathOf = (file: string): string => join(folder, file);
  return {
    pathOf,
    read: (file) => readFileIfThere(pathOf(file)),
    write: (file, text) => writePrivateFile(pathOf(file), text),
    async remove(file) {
      await rm(pathOf(file), { force: true });
      const handle = await open(folder, 'r');
      await handle.sync().finally(() => handle.close());
    },
  };
}
