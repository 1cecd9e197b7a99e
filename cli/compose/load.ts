import { basename, resolve } from 'node:path';
import type { ProjectSource } from '../../shared/model/spec.ts';
import { StackName } from '../../shared/model/values.ts';
import { InputError } from '../../shared/util/errors.ts';
import type { Context } from './context.ts';
import { Budget } from './limits.ts';
import { discover } from './read/discover.ts';
import { interpolateTree } from './read/interpolate.ts';
import { displayPath, readSource, type Source } from './read/text.ts';
import { assemble, type Document, readDocuments } from './resolve/assemble.ts';
import { checkServices } from './resolve/check.ts';
import { resolveResources } from './resolve/resources.ts';
import { completeService } from './resolve/service.ts';
import { type Json, type Node, quote, toJson } from './tree.ts';

export interface ComposeOptions {
  /** `-` is standard input. With none: `COMPOSE_FILE`, else the default names here or in a folder above. */
  files: string[];
  stack?: string | undefined;
  envFiles: string[];
  profiles: string[];
  cwd: string;
  env: Record<string, string | undefined>;
}

export interface LoadedProject {
  /**
   * The project as `docker compose config --format json` prints it. `$` is written `$$`, so that the output reads back
   * the same.
   */
  config: Record<string, Json>;
  /** The warnings from reading the files. Translation adds its own later. */
  warnings: string[];
  name: string;
  /** The project's folder. */
  directory: string;
  /** Where the Compose files are. The deploy adds the host's name. */
  source: Omit<ProjectSource, 'host'>;
  /** The variables that the files were read with. */
  env: ReadonlyMap<string, string>;
  /** The resolved project, with the place of every value. */
  tree: Node;
  /** Services that are in the file, but in no active profile. */
  inactive: string[];
  /** Reads a text file that `namedBy` names, within the project's limits. */
  read(path: string, namedBy: Node): Promise<Source>;
}

/** Finds, reads, merges and checks a project's Compose files, as Docker Compose does. */
export async function loadProject(options: ComposeOptions): Promise<LoadedProject> {
  const cwd = resolve(options.cwd);
  const env = new Map(Object.entries(options.env).filter((entry): entry is [string, string] => entry[1] !== undefined));
  const found = await discover(options, { cwd, dir: cwd, env, budget: new Budget(), warnings: new Set() });
  const documents: Document[] = [];
  for (const path of found.paths) documents.push(...(await readDocuments(path, found.context)));
  if (documents.length === 0) {
    throw new InputError(`${found.paths.map((path) => displayPath(path, cwd)).join(', ')}: the file is empty`);
  }

  const name = projectName(options.stack, documents, found.context);
  const context = { ...found.context, env: new Map(found.context.env).set('COMPOSE_PROJECT_NAME', name) };
  const merged = await assemble(documents, context);

  const profiles = activeProfiles(options.profiles, context);
  const written = merged.get('services') ?? merged.imply({});
  const active = new Map<string, Node>();
  const inactive: string[] = [];
  for (const [key, service] of written.entries) {
    const wanted = service.get('profiles')?.items ?? [];
    if (wanted.length === 0 || profiles.has('*') || wanted.some((profile) => profiles.has(profile.text))) {
      active.set(key, await completeService(service, context));
    } else {
      inactive.push(key);
    }
  }
  const services = written.with(active);
  checkServices(services, inactive);
  const tree = resolveResources(merged.set({ name, services, version: undefined }), name, context.budget);
  const config = toJson(tree, (text) => text.split('$').join('$$')) as Record<string, Json>;
  return {
    config,
    warnings: [...context.warnings],
    name,
    directory: context.dir,
    source: { files: found.paths, ...defaultName(documents, found.context, options.stack) },
    env: context.env,
    tree,
    inactive: inactive.sort(),
    read: (path, namedBy) => readSource(path, context, namedBy),
  };
}

/** With no profile asked for, the one with the empty name is active. Files rely on that with `profiles: ["${X:-}"]`. */
function activeProfiles(given: string[], context: Context): Set<string> {
  const names = given.length > 0 ? given : (context.env.get('COMPOSE_PROFILES') ?? '').split(',');
  return new Set(names.map((name) => name.trim()));
}

const NAME_RULE = 'has up to 63 lower-case letters, digits, "-" and "_", and starts with a letter or digit';

function normal(name: string): string {
  return name
    .toLowerCase()
    .replace(/[^a-z0-9_-]/g, '')
    .replace(/^[_-]+/, '');
}

function writtenName(documents: Document[]): Node | undefined {
  return documents.map(({ tree }) => tree.get('name')).findLast((node) => node?.text);
}

/** What Compose would call the project. With a name on the command line, the file's need not be usable. */
function defaultName(
  documents: Document[],
  context: Context,
  given: string | undefined,
): Pick<ProjectSource, 'defaultName' | 'isNamedByFolder'> {
  const stated = context.env.get('COMPOSE_PROJECT_NAME') || normal(writtenName(documents)?.text ?? '');
  return { defaultName: stated || normal(basename(context.dir)), isNamedByFolder: !stated && given === undefined };
}

function projectName(given: string | undefined, documents: Document[], context: Context): string {
  const chosen = given ?? (context.env.get('COMPOSE_PROJECT_NAME') || undefined);
  if (chosen !== undefined) {
    if (StackName.safeParse(chosen).success) return chosen;
    const what = given === undefined ? 'COMPOSE_PROJECT_NAME' : quote(given);
    throw new InputError(`${what} can't name a stack: a name ${NAME_RULE}`);
  }
  const written = writtenName(documents);
  const own = written && normal(interpolateTree(written, context).text);
  const name = own || normal(basename(context.dir));
  if (StackName.safeParse(name).success) return name;
  if (own) written.fail(`a stack's name ${NAME_RULE}`);
  throw new InputError(`the folder's name can't name a stack; give a name that ${NAME_RULE}`);
}
