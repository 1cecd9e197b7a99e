import type { Dirent } from 'node:fs';
import { readdir, readFile, readlink, realpath, stat } from 'node:fs/promises';
import { dirname, join, relative, resolve } from 'node:path';
import { hasCode } from '../../shared/util/fs.ts';

/** ENODEV is what /sys says of a device that is being unplugged. */
export function ifThere<Found>(looking: Promise<Found>): Promise<Found | undefined> {
  return looking.catch((error: unknown) => {
    if (hasCode(error, 'ENOENT', 'ENOTDIR', 'ENODEV')) return undefined;
    throw error;
  });
}

/** A host's files, by the paths that the host knows them by. Only a missing file is an answer; other errors throw. */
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

  /** In the order of their names. */
  async entries(folder: string): Promise<Dirent[]> {
    const entries = await ifThere(readdir(this.locate(folder), { withFileTypes: true }));
    return (entries ?? []).sort((a, b) => (a.name < b.name ? -1 : 1));
  }

  async names(folder: string): Promise<string[]> {
    return (await this.entries(folder)).map(({ name }) => name);
  }

  /** One step along a link. */
  async linkTarget(link: string): Promise<string | undefined> {
    const target = await ifThere(readlink(this.locate(link)));
    return target && resolve(dirname(link), target);
  }

  async realPath(path: string): Promise<string | undefined> {
    const real = await ifThere(realpath(this.locate(path)));
    return real && join('/', relative(await realpath(this.root), real));
  }
}
