// The steps of a deploy on the client: read the Compose files, prepare the stack, send it, and follow the rollout.
import { realpath, stat } from 'node:fs/promises';
import { hostname } from 'node:os';
import { dirname } from 'node:path';
import { Option } from 'commander';
import type { Applied } from '../../shared/api/schemas.ts';
import { InputError, messageOf } from '../../shared/util/errors.ts';
import { didYouMean } from '../../shared/util/suggest.ts';
import type { loadProject } from '../compose/index.ts';
import type { LocalStack } from '../compose/translate/draft.ts';
import type { Session } from '../context.ts';
import { repeatable } from '../flags.ts';
import { type Endpoint, endpointsOf } from '../output/endpoints.ts';
import type { Output } from '../output/output.ts';
import { type ForceFlag, withConfirmation } from './confirm.ts';
import type { PrepareStep } from './preparation.ts';
import { followApplied, type Rollout, type RolloutOptions } from './rollout.ts';

export interface FileFlags {
  file?: string[];
  envFile?: string[];
  profile?: string[];
  build?: boolean;
  only?: string[];
  pull?: boolean;
}

export type Deployment = Rollout & Applied & { stack: string; endpoints: Endpoint[] };

export const STACK_ARGUMENT = "the stack's name (default: `name` in the Compose file, or the name of its folder)";

export function fileOptions(): Option[] {
  return [
    repeatable('-f, --file <file>', 'a Compose file; later ones override earlier ones'),
    repeatable('--env-file <file>', 'a file of variables to use in place of .env'),
    repeatable('--profile <name>', 'a Compose profile to activate'),
  ];
}

/** The flags that `deploy` and `plan` share, besides `fileOptions`. */
export function deployOptions(): Option[] {
  return [
    repeatable('--only <service>', "deploy only this service, and leave the stack's others as they are"),
    new Option('--pull', 'update services to the images that their tags point to now'),
    new Option('--no-build', "don't build: use this machine's last build, or the deployed image"),
  ];
}

export async function readProject(stack: string | undefined, flags: FileFlags): ReturnType<typeof loadProject> {
  if (stack && /\.ya?ml$/.test(stack))
    throw new InputError(`${stack} is taken as the stack's name; to name a file, write -f ${stack}`);
  const compose = await import('../compose/index.ts');
  const { file: files = [], envFile: envFiles = [], profile: profiles = [] } = flags;
  return compose.loadProject({ files, stack, envFiles, profiles, cwd: process.cwd(), env: process.env });
}

/** Narrows a stack to the services that `--only` names. */
function withOnly(local: LocalStack, only: string[]): LocalStack {
  const { stack } = local;
  const names = stack.services.map(({ name }) => name);
  const chosen = only.map((given) => {
    const name = names.find((each) => each === given) ?? names.find((each) => `${stack.name}_${each}` === given);
    if (name !== undefined) return name;
    if (stack.keep.includes(given))
      throw new InputError(`--only ${given}: none of its profiles is active; add --profile`);
    throw new InputError(`--only ${given}: the file has no such service${didYouMean(given, new Set(names))}`);
  });
  return {
    ...local,
    stack: { ...stack, services: stack.services.filter(({ name }) => chosen.includes(name)), partial: true },
    builds: Object.fromEntries(Object.entries(local.builds).filter(([name]) => chosen.includes(name))),
  };
}

/** Reads the Compose files into a stack's spec, and records which files on which host it came from. */
export async function readStack(
  output: Output,
  name: string | undefined,
  flags: FileFlags & { nodes?: string },
): Promise<LocalStack> {
  const project = await readProject(name, flags);
  // Warn before translating, which can fail: an unset variable is often the cause.
  output.warn(project.warnings);
  const { toStackSpec } = await import('../compose/index.ts');
  const whole = await toStackSpec(project, { mayBeEmpty: flags.nodes !== undefined });
  const local = flags.only ? withOnly(whole, flags.only) : whole;
  if (flags.pull) local.stack.pull = true;
  const files = await Promise.all(project.source.files.map((file) => realpath(file).catch(() => file)));
  const folder = files[0] === '-' ? undefined : await stat(dirname(files[0] ?? ''));
  const folderId = folder && `${folder.ino} ${folder.birthtimeMs}`;
  local.stack.source = { ...project.source, files, folderId, host: hostname() };
  output.warn(local.warnings);
  return { ...local, noBuild: flags.build === false, warnings: [...project.warnings, ...local.warnings] };
}

async function findEndpoints({ api, output }: Session, stack: string): Promise<Endpoint[]> {
  try {
    return endpointsOf(await api.call('GET /v1/tasks', { query: { of: `stack/${stack}` } }));
  } catch (error) {
    // Only warn, because the stack did converge and the exit code has to say so.
    output.warn([`can't list the published ports: ${messageOf(error)}`]);
    return [];
  }
}

export async function deployStack(
  session: Session,
  local: LocalStack,
  options: RolloutOptions & ForceFlag,
): Promise<Deployment> {
  const { stack, warnings } = await prepareStack(session, local, 'deploy');
  const applied = await withConfirmation(session, options, (force) =>
    session.api.call('PUT /v1/stacks/:name', { params: { name: stack.name }, query: { force }, body: stack }),
  );
  const result = await followApplied(session, `deploying ${stack.name}`, applied, [{ stack: stack.name }], options);
  return {
    stack: stack.name,
    ...result,
    warnings: [...new Set([...warnings, ...result.warnings])],
    endpoints: result.outcome === 'converged' ? await findEndpoints(session, stack.name) : [],
  };
}

/** Makes a stack independent of this machine's files and images, so that a manager can run it. */
export const prepareStack: PrepareStep = async (session, read, purpose) => {
  const [{ withProjectBinds }, { withImages }] = await Promise.all([
    import('./binds/prepare.ts'),
    import('./images/prepare.ts'),
  ]);
  const local = await withImages(session, await withProjectBinds(session, read, purpose), purpose);
  session.output.warn(local.warnings);
  return local;
};
