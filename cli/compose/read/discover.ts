import { delimiter, dirname, join, resolve } from 'node:path';
import { InputError } from '../../../shared/util/errors.ts';
import { printable } from '../../output/text.ts';
import type { Context } from '../context.ts';
import { DEFAULT_NAMES } from './default-names.ts';
import { withEnvFiles } from './dotenv.ts';
import { displayPath, isFile, STDIN } from './text.ts';

const OVERRIDE_NAMES = [
  'compose.override.yml',
  'compose.override.yaml',
  'docker-compose.override.yml',
  'docker-compose.override.yaml',
];

/** Finds the project's Compose files, and returns them with a context that has the project's folder and variables. */
export async function discover(
  given: { files: string[]; envFiles: string[] },
  shell: Context,
): Promise<{ paths: string[]; context: Context }> {
  const { cwd } = shell;
  const absolute = (names: string[]): string[] =>
    names.filter(Boolean).map((name) => (name === STDIN ? name : resolve(cwd, name)));
  const envFiles = absolute(
    given.envFiles.length ? given.envFiles : (shell.env.get('COMPOSE_ENV_FILES')?.split(',') ?? []),
  );
  const wantsDotenv = envFiles.length === 0 && !/^(1|t|true)$/i.test(shell.env.get('COMPOSE_DISABLE_ENV_FILE') ?? '');
  const addDotenv = async (dir: string, context: Context): Promise<Context> => {
    const path = join(dir, '.env');
    return wantsDotenv && (await isFile(path)) ? { ...context, env: await withEnvFiles([path], context) } : context;
  };

  let context: Context = { ...shell, env: await withEnvFiles(envFiles, shell) };
  if (given.files.includes('')) throw new InputError('the name of a Compose file is empty');
  let paths = absolute(given.files);
  const searched = paths.length === 0;
  if (searched) {
    // The working folder's .env comes first, since it may set COMPOSE_FILE.
    context = await addDotenv(cwd, context);
    paths = absolute(
      context.env.get('COMPOSE_FILE')?.split(context.env.get('COMPOSE_PATH_SEPARATOR') || delimiter) ?? [],
    );
    if (paths.length === 0) paths = await searchUpwards(context);
  }
  if (paths.indexOf(STDIN) !== paths.lastIndexOf(STDIN)) throw new InputError('standard input can be read only once');
  const first = paths.find((path) => path !== STDIN);
  const dir = first ? dirname(first) : cwd;
  if (!searched || dir !== cwd) context = await addDotenv(dir, context);
  return { paths, context: { ...context, dir } };
}

async function searchUpwards(context: Context): Promise<string[]> {
  for (let dir = context.cwd; ; dir = dirname(dir)) {
    const main = await firstPresent(dir, DEFAULT_NAMES, context);
    if (main.length > 0) return [...main, ...(await firstPresent(dir, OVERRIDE_NAMES, context))];
    if (dir === dirname(dir)) {
      const where = `${printable(context.cwd)} or a folder above it`;
      throw new InputError(`no Compose file (${DEFAULT_NAMES.join(', ')}) in ${where}; name one with -f`);
    }
  }
}

async function firstPresent(dir: string, names: string[], context: Context): Promise<string[]> {
  const present: string[] = [];
  for (const name of names) if (await isFile(join(dir, name))) present.push(join(dir, name));
  const [used, ...others] = present.map((path) => displayPath(path, context.cwd));
  if (others.length > 0) context.warnings.add(`${used} is used, and ${others.join(', ')} beside it is not`);
  return present.slice(0, 1);
}
