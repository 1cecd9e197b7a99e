import { createHash } from 'node:crypto';
import { cp, mkdir, readFile, rm, symlink, writeFile } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { addBusybox } from '../../busybox.ts';
import { cached } from '../../cache.ts';
import { ROOT } from '../../checkout.ts';
import { UnpackedPackages } from '../../debian.ts';
import { output } from '../../process.ts';
import { type ImageName, RECIPES, RELEASE, type Recipe } from './recipes.ts';

const HERE = 'scripts/lab/images';
const PATH = 'PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin';

/** An image's two blobs, as a registry holds them. */
export interface Image {
  config: Buffer;
  layer: Buffer;
}

export function digestOf(blob: Buffer): string {
  return `sha256:${createHash('sha256').update(blob).digest('hex')}`;
}

/** Builds an image from Debian's packages, or reads it from the cache. It takes no engine. */
export async function buildImage(name: ImageName): Promise<Image> {
  const recipe: Recipe = RECIPES[name];
  const own = ['build.ts', 'recipes.ts', ...Object.values(recipe.files ?? {})].map((file) => join(HERE, file));
  const dir = await cached(`image-${name}`, [...own, 'scripts/debian.ts'], async (dir) => {
    console.error(`Building the image ${name} from Debian ${RELEASE} into ${dir}`);
    const [root, archive] = [join(dir, 'root'), join(dir, 'layer.tar')];
    await UnpackedPackages.with(RELEASE, recipe.packages, (tree) => addPackaged(tree, recipe, root));
    await addOwn(recipe, root);
    await output(['tar', '-C', root, '--numeric-owner', '-cf', archive, '.']);
    const layer = await readFile(archive);
    const config = {
      created: new Date().toISOString(),
      os: 'linux',
      architecture: await output(['dpkg', '--print-architecture']),
      config: { ...recipe.config, Env: [PATH, ...(recipe.config.Env ?? [])] },
      rootfs: { type: 'layers', diff_ids: [digestOf(layer)] },
      history: [{ created_by: `${recipe.packages.join(', ')} from Debian ${RELEASE}` }],
    };
    await writeFile(join(dir, 'config.json'), JSON.stringify(config));
    await writeFile(join(dir, 'layer.tar.gz'), gzipSync(layer, { level: 1 }));
    for (const path of [root, archive]) await rm(path, { recursive: true });
  });
  return { config: await readFile(join(dir, 'config.json')), layer: await readFile(join(dir, 'layer.tar.gz')) };
}

async function addPackaged(tree: UnpackedPackages, { programs, paths = [] }: Recipe, root: string): Promise<void> {
  const lib = join(root, 'lib');
  await mkdir(join(root, 'usr/local/bin'), { recursive: true });
  for (const path of programs) {
    const program = await tree.copy(basename(path), [dirname(path)], join(root, dirname(path)));
    await symlink(`/${path}`, join(root, 'usr/local/bin', basename(path)));
    await tree.copyLibraries(program, lib);
    const loader = await output(['patchelf', '--print-interpreter', program]);
    if (dirname(loader) !== '/lib') await cp(join(lib, basename(loader)), join(root, loader));
  }
  for (const path of paths)
    await cp(join(tree.root, path), join(root, path), { recursive: true, verbatimSymlinks: true });
}

async function addOwn({ files = {}, user }: Recipe, root: string): Promise<void> {
  await addBusybox(root);
  for (const folder of ['root', 'run', 'var']) await mkdir(join(root, folder));
  await symlink('../run', join(root, 'var/run'));
  for (const [path, file] of Object.entries(files)) await cp(join(ROOT, HERE, file), join(root, path));
  const users = [{ name: 'root', id: 0, folders: ['/root'] }, ...(user ? [user] : [])];
  const passwd = users.map(({ name, id, folders }) => `${name}:x:${id}:${id}::${folders[0]}:/bin/sh\n`);
  await writeFile(join(root, 'etc/passwd'), passwd.join(''));
  await writeFile(join(root, 'etc/group'), users.map(({ name, id }) => `${name}:x:${id}:\n`).join(''));
  const folders = (user?.folders ?? []).map((folder) => join(root, folder));
  for (const folder of folders) await mkdir(folder, { recursive: true });
  // A strict umask would make an image that only root can run.
  await output(['chmod', '-R', 'a+rX', root]);
  await output(['chmod', '1777', join(root, 'tmp'), ...folders]);
  if (user) await output(['chown', `${user.id}:${user.id}`, ...folders]);
}
