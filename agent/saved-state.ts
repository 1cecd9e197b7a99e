import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import { readFileIfThere, writePrivateFile } from '../shared/host/files.ts';

/** The agent's disk. A write is whole and durable when it resolves. One file takes one write at a time. */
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
    remove: (file) => rm(pathOf(file), { force: true }),
  };
}
