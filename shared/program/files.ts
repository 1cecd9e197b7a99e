// The files of the Berth program: those of its package, and the modules that it needs to run.
import { createHash, type Hash } from 'node:crypto';
import { closeSync, existsSync, openSync, readSync } from 'node:fs';
import { readdir, readFile } from 'node:fs/promises';
import { createRequire } from 'node:module';
import { dirname, join } from 'node:path';

/** The folder of the program that this process runs. */
export const PROGRAM_ROOT: string = dirname(createRequire(import.meta.url).resolve('#package'));
export const MAIN_FILE = 'dist/cli/main.js';

const TEXTS = ['README.md', 'CHANGELOG.md', 'LICENSE'];
const ONLY_IN_CHECKOUT = /^dist\/(scripts\/|\.)/;
/** Most of a module's files are types, source maps and tests. A nested module is listed in its own right. */
const NOT_RUN = /\.([cm]?ts|map)$|^\/(tests?|docs|examples?|benchmarks?|\.github)\/|\/node_modules\//;

/** What Berth reads of a package.json. */
export interface Manifest {
  name: string;
  version: string;
  engines?: { node?: string };
  dependencies?: Record<string, string>;
  optionalDependencies?: Record<string, string>;
  peerDependencies?: Record<string, string>;
}

/** One package's need for another, and the folder in which Node would find that, relative to the program's. */
export interface Dependency {
  name: string;
  range: string;
  isOptional: boolean;
  found: { folder: string; version: string } | undefined;
}

export async function manifestOf(folder: string): Promise<Manifest> {
  return JSON.parse(await readFile(join(folder, 'package.json'), 'utf8'));
}

/** A checkout is built by its owner, so Berth never replaces it. */
export function isCheckout(root: string): boolean {
  return existsSync(join(root, 'tsconfig.json'));
}

/** The plain files below a folder of the program, relative to the program's folder. */
async function filesBelow(root: string, folder: string): Promise<string[]> {
  const path = join(root, folder);
  const entries = existsSync(path) ? await readdir(path, { recursive: true, withFileTypes: true }) : [];
  return entries.flatMap((each) =>
    each.isFile() ? `${folder}${each.parentPath.slice(path.length)}/${each.name}` : [],
  );
}

async function codeFiles(root: string): Promise<string[]> {
  return ['package.json', ...(await filesBelow(root, 'dist')).filter((file) => !ONLY_IN_CHECKOUT.test(file)).sort()];
}

/** Looks for a module as Node does, but not outside the program's folder. */
function findModule(root: string, from: string, name: string): string | undefined {
  const folder = join(from, 'node_modules', name);
  if (existsSync(join(root, folder, 'package.json'))) return folder;
  return from === '.' ? undefined : findModule(root, dirname(from), name);
}

/** Every dependency of the program, and of those in turn. A checkout's tools are not among them. */
export async function dependenciesOf(root: string): Promise<Dependency[]> {
  const manifests = new Map([['.', await manifestOf(root)]]);
  const all: Dependency[] = [];
  for (const [from, { dependencies = {}, optionalDependencies = {}, peerDependencies }] of manifests) {
    for (const [name, range] of Object.entries({ ...peerDependencies, ...dependencies, ...optionalDependencies })) {
      const folder = findModule(root, from, name);
      const manifest = folder && (manifests.get(folder) ?? (await manifestOf(join(root, folder))));
      if (folder && manifest) manifests.set(folder, manifest);
      const isOptional = name in optionalDependencies || !(name in dependencies);
      all.push({
        name,
        range,
        isOptional,
        found: folder && manifest ? { folder, version: manifest.version } : undefined,
      });
    }
  }
  return all;
}

/** The files of the modules that the program needs, relative to its folder. */
export async function moduleFiles(root: string): Promise<string[]> {
  const dependencies = await dependenciesOf(root);
  const missing = dependencies.find(({ found, isOptional }) => !found && !isOptional);
  if (missing) throw new Error(`${root} lacks its module ${missing.name}; install Berth with "npm install --global"`);
  const folders = [...new Set(dependencies.flatMap(({ found }) => found?.folder ?? []))];
  const inEach = folders.map(async (folder) =>
    (await filesBelow(root, folder)).filter((file) => !NOT_RUN.test(file.slice(folder.length))),
  );
  return (await Promise.all(inEach)).flat();
}

/** All that another folder or machine needs to run the program, relative to its folder. */
export async function programFiles(root: string): Promise<string[]> {
  const manual = ['docs', 'examples'].map((folder) => filesBelow(root, folder));
  const parts = await Promise.all([codeFiles(root), ...manual, moduleFiles(root)]);
  return [...TEXTS.filter((file) => existsSync(join(root, file))), ...parts.flat()];
}

function addFile(hash: Hash, path: string, buffer: Buffer): void {
  const file = openSync(path, 'r');
  try {
    for (let size = readSync(file, buffer); size > 0; size = readSync(file, buffer))
      hash.update(buffer.subarray(0, size));
  } finally {
    closeSync(file);
  }
}

/** `VERSION_HASH`. The hash tells apart two builds that have one version. */
export async function programIdOf(root: string): Promise<string> {
  const hash = createHash('sha256');
  // A daemon does this at each start, and a buffer for each file would leave it several MiB larger for good.
  const buffer = Buffer.allocUnsafe(64 * 1024);
  for (const file of await codeFiles(root)) if (!file.endsWith('.map')) addFile(hash, join(root, file), buffer);
  return `${(await manifestOf(root)).version}_${hash.digest('hex').slice(0, 12)}`;
}

export function versionIn(programId: string): string {
  return programId.slice(0, programId.lastIndexOf('_'));
}
