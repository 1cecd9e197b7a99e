import { Option } from 'commander';
import type { Applied, TaskView } from '../shared/api.ts';
import { InputError, messageOf } from '../shared/errors.ts';
import { pathOf, withQuery } from './cluster.ts';
import type { loadProject } from './compose/index.ts';
import { repeatable } from './flags.ts';
import { completeStack, type LocalStack } from './local-stack.ts';
import { type Endpoint, endpointsOf } from './output/endpoints.ts';
import type { Output } from './output/output.ts';
import { followApplied, type Rollout, type RolloutOptions, type Session } from './rollout.ts';

export interface FileFlags {
  file?: string[];
  envFile?: string[];
  profile?: string[];
  build?: boolean;
}

export type Deployment = Rollout & Applied & { stack: string; endpoints: Endpoint[] };

export const STACK_ARGUMENT = "the stack's name (default: the file's `name`, else its folder's)";

export function fileOptions(): Option[] {
  return [
    repeatable('-f, --file <file>', 'a Compose file; later ones override earlier ones'),
    repeatable('--env-file <file>', 'variables for the file, in place of .env'),
    repeatable('--profile <name>', 'a profile to activate'),
  ];
}

export function noBuildOption(): Option {
  return new Option('--no-build', "build nothing: use this machine's last build, or the image that is deployed");
}

export async function readProject(stack: string | undefined, flags: FileFlags): ReturnType<typeof loadProject> {
  if (stack && /\.ya?ml$/.test(stack))
    throw new InputError(`${stack} is taken as the stack's name; to name a file, write -f ${stack}`);
  const compose = await import('./compose/index.ts');
  const { file: files = [], envFile: envFiles = [], profile: profiles = [] } = flags;
  return compose.loadProject({ files, stack, envFiles, profiles, cwd: process.cwd(), env: process.env });
}

export async function readStack(
  output: Output,
  name: string | undefined,
  flags: FileFlags & { nodes?: string },
): Promise<LocalStack> {
  const project = await readProject(name, flags);
  // Before the rest can fail: an unset variable is often why it does.
  output.warn(project.warnings);
  const { toStackSpec } = await import('./compose/index.ts');
  const local = await toStackSpec(project, { mayBeEmpty: flags.nodes !== undefined });
  output.warn(local.warnings);
  return { ...local, noBuild: flags.build === false, warnings: [...project.warnings, ...local.warnings] };
}

async function findEndpoints({ cluster, output }: Session, stack: string): Promise<Endpoint[]> {
  try {
    return endpointsOf(await cluster.call<TaskView[]>('GET', withQuery('/v1/tasks', { of: stack })));
  } catch (error) {
    // The stack did converge, and the exit code has to say so.
    output.warn([`can't list the published ports: ${messageOf(error)}`]);
    return [];
  }
}

export async function deployStack(session: Session, local: LocalStack, options: RolloutOptions): Promise<Deployment> {
  const { stack, warnings } = await completeStack(session, local, 'deploy');
  const applied = await session.cluster.call<Applied>('PUT', pathOf('stacks', stack.name), stack);
  const result = await followApplied(session, `deploying ${stack.name}`, applied, [{ stack: stack.name }], options);
  return {
    stack: stack.name,
    ...result,
    warnings: [...new Set([...warnings, ...result.warnings])],
    endpoints: result.outcome === 'converged' ? await findEndpoints(session, stack.name) : [],
  };
}
