// Turns a package from `npm pack` into a program that runs. The package lacks most of the modules that it needs.
import { execFile } from 'node:child_process';
import { existsSync } from 'node:fs';
import { writeFile } from 'node:fs/promises';
import { delimiter, dirname, join } from 'node:path';
import { Readable } from 'node:stream';
import { promisify } from 'node:util';
import satisfies from 'semver/functions/satisfies.js';
import valid from 'semver/functions/valid.js';
import validRange from 'semver/ranges/valid.js';
import { copyFiles, unpack } from '../../../shared/program/archive.ts';
import { checkRuns } from '../../../shared/program/check.ts';
import {
  type Dependency,
  dependenciesOf,
  MAIN_FILE,
  manifestOf,
  moduleFiles,
  PROGRAM_ROOT,
  programIdOf,
} from '../../../shared/program/files.ts';
import { InputError, messageOf, Refusal } from '../../../shared/util/errors.ts';
import { hasCode } from '../../../shared/util/fs.ts';

/** Less than the silence after which the manager closes the connection that waits for this. */
const NPM_TIMEOUT_MS = 240_000;
const TOP_MODULE = /^node_modules\/(@[^/]+\/)?[^/]+/;

const rootIn = (draft: string): string => join(draft, 'package');

/** Unpacks a package in the folder `draft`. Throws InputError if it isn't Berth's. */
export async function openPackage(packed: Buffer, draft: string): Promise<{ version: string; programId: string }> {
  const notBerth = (why: string): InputError =>
    new InputError(`it is not a package of Berth, as "npm pack" makes one: ${why}`);
  await unpack(Readable.from(packed), rootIn(draft), ['--strip-components=1']).catch((error: unknown) => {
    throw /No space left|quota/.test(messageOf(error))
      ? new Refusal('conflict', "the manager's disk is full")
      : notBerth(messageOf(error));
  });
  const manifest = await manifestOf(rootIn(draft)).catch(() => {
    throw notBerth('it has no package.json that can be read');
  });
  if (manifest?.name !== (await manifestOf(PROGRAM_ROOT)).name) throw notBerth('its package.json has another name');
  if (valid(manifest.version) !== manifest.version) throw notBerth('its package.json has no version');
  if (!existsSync(join(rootIn(draft), MAIN_FILE))) throw notBerth(`it lacks ${MAIN_FILE}, so it was not built`);
  return { version: manifest.version, programId: await programIdOf(rootIn(draft)) };
}

function isMet({ range, isOptional, found }: Dependency): boolean {
  // A range that semver can't read is an alias or a URL.
  return found ? validRange(range) === null || satisfies(found.version, range) : isOptional;
}

/** Adds the modules of the running program. Returns a dependency that those don't meet, if there is one. */
async function addOwnModules(root: string): Promise<Dependency | undefined> {
  if ((await dependenciesOf(root)).every(isMet)) return undefined;
  const isLacking = (file: string): boolean => !existsSync(join(root, TOP_MODULE.exec(file)?.[0] ?? ''));
  const files = (await moduleFiles(PROGRAM_ROOT)).filter(isLacking);
  if (files.length > 0) await copyFiles(PROGRAM_ROOT, files, root);
  return (await dependenciesOf(root)).find((each) => !isMet(each));
}

async function installWithNpm(packed: Buffer, draft: string, unmet: Dependency): Promise<string> {
  const file = join(draft, 'package.tgz');
  await writeFile(file, packed);
  const args = ['install', '--global', `--prefix=${draft}`, '--ignore-scripts', '--no-audit', '--no-fund', file];
  const env = { ...process.env, PATH: [dirname(process.execPath), process.env.PATH].join(delimiter) };
  await promisify(execFile)('npm', args, { env, cwd: draft, timeout: NPM_TIMEOUT_MS }).catch(
    (error: Error & { stderr?: string }) => {
      // npm's other lines may hold a registry's URL with its password.
      const code = /^npm \S+ code (\w+)/m.exec(error.stderr ?? '')?.[1] ?? 'no answer in time';
      const cause = hasCode(error, 'ENOENT') ? 'the manager has no npm' : `npm failed on the manager (${code})`;
      const needed = `the package needs the module ${unmet.name} ${unmet.range}, and ${cause}`;
      throw new Refusal('conflict', `${needed}. Upgrade the managers by hand, and then run "berth upgrade"`);
    },
  );
  return join(draft, 'lib/node_modules', (await manifestOf(rootIn(draft))).name);
}

/**
 * Gives an opened package its modules, and returns the program's folder. The running version's modules serve if the
 * package accepts them all, so most upgrades need neither npm nor a registry.
 */
export async function completePackage(packed: Buffer, draft: string): Promise<string> {
  const unmet = await addOwnModules(rootIn(draft));
  const root = unmet ? await installWithNpm(packed, draft, unmet) : rootIn(draft);
  await checkRuns(root).catch((error: unknown) => {
    throw new InputError(messageOf(error));
  });
  return root;
}
