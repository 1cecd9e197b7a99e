import { existsSync } from 'node:fs';
import { copyFile, mkdir, readdir, readlink, rm, writeFile } from 'node:fs/promises';
import { dirname, join, resolve } from 'node:path';
import { hasCode } from '../shared/util/fs.ts';
import { CACHE, withLock } from './cache.ts';
import { output } from './process.ts';

export const DEBIAN_KEYRING = '/usr/share/keyrings/debian-archive-keyring.gpg';

const APT_TIMEOUT_MS = 600_000;

export async function mirror(): Promise<string> {
  if (process.env.DEBIAN_MIRROR) return process.env.DEBIAN_MIRROR;
  const uris = await output(['apt-get', 'indextargets', '--format', '$(REPO_URI)', 'Origin: Debian', 'Label: Debian']);
  const [first] = uris.split('\n');
  if (first) return first;
  throw new Error("apt knows no Debian mirror: on Debian run apt-get update; elsewhere set DEBIAN_MIRROR to one's URL");
}

/**
 * Gives `use` a folder with the .deb files of the packages and of all that they depend on, and then removes it. The
 * release need not be this machine's, and may name another architecture, as in `trixie:arm64`.
 */
export async function withDebs(
  release: string,
  packages: string[],
  use: (debs: string) => Promise<void>,
): Promise<void> {
  const [suite, architecture] = release.split(':');
  const name = `apt-${release.replace(':', '-')}`;
  await withLock(name, async () => {
    const state = join(CACHE, name);
    const debs = join(state, 'scratch');
    await rm(debs, { recursive: true, force: true });
    for (const folder of [join(state, 'lists'), debs]) await mkdir(folder, { recursive: true });
    await writeFile(join(state, 'sources.list'), `deb [signed-by=${DEBIAN_KEYRING}] ${await mirror()} ${suite} main\n`);
    const settings = [
      `Dir::Etc::SourceList=${state}/sources.list`,
      'Dir::Etc::SourceParts=-',
      `Dir::State::Lists=${state}/lists`,
      // With nothing installed, apt fetches every dependency.
      'Dir::State::status=/dev/null',
      `Dir::Cache=${state}`,
      `Dir::Cache::Archives=${debs}`,
      'Acquire::Languages=none',
      'Acquire::Retries=3',
      'APT::Sandbox::User=root',
      ...(architecture ? [`APT::Architecture=${architecture}`, `APT::Architectures=${architecture}`] : []),
    ].flatMap((setting) => ['-o', setting]);
    const apt = (...args: string[]) => output(['apt-get', '-qq', ...settings, ...args], { timeoutMs: APT_TIMEOUT_MS });
    await apt('update', '--error-on=any');
    await apt('install', '--download-only', '--no-install-recommends', ...packages);
    await use(debs);
    await rm(debs, { recursive: true });
  });
}

/** Debian packages and all that they depend on, unpacked into a folder. Nothing is installed, and no script of theirs runs. */
export class UnpackedPackages {
  readonly root: string;

  private constructor(root: string) {
    this.root = root;
  }

  /** Gives `use` the packages, as `withDebs` takes them, and then removes them. */
  static with(release: string, packages: string[], use: (tree: UnpackedPackages) => Promise<void>): Promise<void> {
    return withDebs(release, packages, async (debs) => {
      const root = join(debs, 'root');
      await mkdir(root);
      for (const file of await readdir(debs))
        if (file.endsWith('.deb')) await output(['dpkg-deb', '--extract', join(debs, file), root]);
      await use(new UnpackedPackages(root));
    });
  }

  /** Copies the first file of that name in `folders` into `target`, and returns the copy's path. */
  async copy(name: string, folders: string[], target: string): Promise<string> {
    for (const folder of folders) {
      const file = await this.#follow(join(this.root, folder, name));
      if (!existsSync(file)) continue;
      await mkdir(target, { recursive: true });
      await copyFile(file, join(target, name));
      return join(target, name);
    }
    throw new Error(`Debian's packages have no ${name} in ${folders.join(' or ')}`);
  }

  /** Copies the shared libraries that an ELF file needs, and those that they need, into `target`. */
  async copyLibraries(file: string, target: string): Promise<void> {
    const triplets = (await readdir(join(this.root, 'usr/lib'))).filter((name) => name.includes('-linux-'));
    const folders = triplets.flatMap((triplet) => [`usr/lib/${triplet}`, `lib/${triplet}`]);
    for (const name of (await output(['patchelf', '--print-needed', file])).split('\n').filter(Boolean)) {
      if (existsSync(join(target, name))) continue;
      await this.copyLibraries(await this.copy(name, folders, target), target);
    }
  }

  /** An absolute link means a path below the root, and not this machine's. */
  async #follow(path: string): Promise<string> {
    const link = await readlink(path).catch((error: unknown) => {
      if (hasCode(error, 'EINVAL', 'ENOENT')) return undefined;
      throw error;
    });
    if (link === undefined) return path;
    return this.#follow(link.startsWith('/') ? join(this.root, link) : resolve(dirname(path), link));
  }
}
