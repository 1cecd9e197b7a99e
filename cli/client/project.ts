// In a Compose project's folder, a service's name in the file stands for that service, and no name for the stack.
import { realpath, stat } from 'node:fs/promises';
import { hostname } from 'node:os';
import { basename, dirname, join } from 'node:path';
import type { StackView } from '../../shared/api/stacks.ts';
import type { ManagerApi } from '../../shared/client/api.ts';
import { InputError } from '../../shared/util/errors.ts';
import { DEFAULT_NAMES } from '../compose/read/default-names.ts';

/** The nearest folder, from here up, that has a Compose file under one of the default names. */
async function projectFolder(folder: string): Promise<string | undefined> {
  const found = await Promise.all(DEFAULT_NAMES.map((name) => stat(join(folder, name)).catch(() => undefined)));
  if (found.some(Boolean)) return realpath(folder);
  return folder === dirname(folder) ? undefined : projectFolder(dirname(folder));
}

/** What the files here call the project and its services. Undefined if they can't be read, as with a variable unset. */
async function readNames(): Promise<{ name: string; services: string[]; isNamedByFolder: boolean } | undefined> {
  const { loadProject } = await import('../compose/index.ts');
  const project = await loadProject({
    files: [],
    envFiles: [],
    profiles: ['*'],
    cwd: process.cwd(),
    env: process.env,
  }).catch(() => undefined);
  const services = project?.tree.get('services')?.entries.map(([name]) => name) ?? [];
  return project && { name: project.name, services, isNamedByFolder: project.source.isNamedByFolder };
}

/**
 * The stack that was deployed from this folder. Failing that it is the one that a deploy here would change, unless it
 * only has the same folder name: it came from another folder of this machine, or shares no service with the file.
 */
async function findStackHere(api: ManagerApi): Promise<StackView | undefined> {
  const { COMPOSE_FILE, COMPOSE_PROJECT_NAME } = process.env;
  const folder = await projectFolder(process.cwd());
  if (!folder && !COMPOSE_FILE && !COMPOSE_PROJECT_NAME) return undefined;
  const stacks = await api.call('GET /v1/stacks');
  if (COMPOSE_PROJECT_NAME) return stacks.find(({ name }) => name === COMPOSE_PROJECT_NAME);
  const isFromHere = ({ source }: StackView): boolean =>
    source?.host === hostname() && dirname(source.files[0] ?? '') === folder;
  const isFromDefaultFile = ({ source }: StackView): boolean =>
    DEFAULT_NAMES.includes(basename(source?.files[0] ?? ''));
  const [only, other] = COMPOSE_FILE ? [] : stacks.filter((stack) => isFromHere(stack) && isFromDefaultFile(stack));
  if (only && !other) return only;
  const project = await readNames();
  const stack = stacks.find(({ name }) => name === project?.name);
  if (!project?.isNamedByFolder || !stack || isFromHere(stack)) return stack;
  const isElsewhere = !COMPOSE_FILE && stack.source?.host === hostname();
  return !isElsewhere && stack.services.some((name) => project.services.includes(name)) ? stack : undefined;
}

/** Turns the names that a user typed into those that the manager knows. */
export class ProjectNames {
  private readonly api: ManagerApi;
  private found: Promise<StackView | undefined> | undefined;

  constructor(api: ManagerApi) {
    this.api = api;
  }

  stackHere(): Promise<StackView | undefined> {
    this.found ??= findStackHere(this.api);
    return this.found;
  }

  /** Whether this is any project's folder, deployed or not. A command that changes things must not mean all stacks there. */
  async isInProject(): Promise<boolean> {
    return (await this.stackHere()) !== undefined || (await projectFolder(process.cwd())) !== undefined;
  }

  /** For an argument that names a service, a `SERVICE.SLOT` or a task. */
  async service(typed: string): Promise<string> {
    const stack = await this.stackHere();
    const isOwn = stack?.services.some((name) => typed === name || typed.startsWith(`${name}.`));
    return stack && isOwn ? `${stack.name}_${typed}` : typed;
  }

  /** For an argument that may also name a stack. The project's own name is its stack, even if a service has it too. */
  async target(typed: string): Promise<string> {
    return typed === (await this.stackHere())?.name ? typed : this.service(typed);
  }

  /** With no name: this folder's stack, or undefined for all stacks. */
  async targetOrHere(typed: string | undefined): Promise<string | undefined> {
    if (typed !== undefined) return this.target(typed);
    const stack = await this.stackHere();
    return stack && `stack/${stack.name}`;
  }

  /** With no name: this folder's stack. */
  async required(typed: string | undefined): Promise<string> {
    const name = await this.targetOrHere(typed);
    if (name !== undefined) return name;
    throw new InputError(
      'name a stack or a service, or run this in the folder that the stack was last deployed from; "berth ls" lists them',
    );
  }

  async targets(typed: string[]): Promise<string[]> {
    return typed.length > 0 ? Promise.all(typed.map((name) => this.target(name))) : [await this.required(undefined)];
  }
}

/** A name without the `stack/` or `service/` that says what it is of. */
export function bareName(name: string): string {
  return name.replace(/^(stack|service)\//, '');
}
