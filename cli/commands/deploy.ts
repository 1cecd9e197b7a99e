// The commands that apply or remove a whole stack: `deploy`, `plan` and `rm`. The work itself is in cli/deploy/.
import type { Command } from 'commander';
import type { Plan } from '../../shared/api/schemas.ts';
import type { StackSpec } from '../../shared/model/spec.ts';
import { InputError } from '../../shared/util/errors.ts';
import type { Context } from '../context.ts';
import { type ForceFlag, forceOption } from '../deploy/confirm.ts';
import { followApplied, printOutcome, unlessAllStopped } from '../deploy/rollout.ts';
import {
  deployOptions,
  deployStack,
  type FileFlags,
  fileOptions,
  prepareStack,
  readStack,
  STACK_ARGUMENT,
} from '../deploy/stack.ts';
import { detachOption, examples, nonEmpty, timeoutOption, type WaitFlags } from '../flags.ts';
import { endpointLines } from '../output/endpoints.ts';
import { planLines } from '../output/placement.ts';

export function addDeploy(program: Command, context: Context): void {
  const command = program
    .command('deploy')
    .description(
      'Create or update a stack from a Compose file\n\nIt builds what the file says to build, and waits until the services are running.',
    )
    .argument('[stack]', STACK_ARGUMENT)
    .addHelpText(
      'after',
      examples(
        'berth deploy',
        'berth deploy -f compose.yaml -f prod.yaml shop',
        'berth deploy --only web --pull',
        'berth deploy --profile debug --timeout 2m',
      ),
    )
    .action(async (name: string | undefined, flags: FileFlags & WaitFlags & ForceFlag) => {
      const result = await deployStack(context, await readStack(context.output, name, flags), flags);
      printOutcome(context.output, result, [
        `Deployed ${result.stack}.`,
        ...unlessAllStopped(result, [result.stack], endpointLines(result.endpoints)),
      ]);
    });
  for (const option of [...fileOptions(), ...deployOptions(), forceOption(), detachOption(), timeoutOption()])
    command.addOption(option);
}

/** Plans without a cluster, on the nodes listed in the file that `--nodes` names. */
async function planOnFile(stack: StackSpec, path: string): Promise<Plan> {
  const { readNodesFile } = await import('../deploy/nodes-file.ts');
  const { file, nodes } = await readNodesFile(path);
  const { planOffline } = await import('../../manager/index.ts');
  try {
    return await planOffline(stack, nodes);
  } catch (error) {
    throw error instanceof InputError ? new InputError(`${file}: ${error.message}`) : error;
  }
}

export function addPlan(program: Command, context: Context): void {
  const { api, output } = context;
  const command = program
    .command('plan')
    .description(
      'Preview a deploy\n\nIt shows what would change, and which tasks would start and stop on which nodes. It changes nothing.',
    )
    .argument('[stack]', STACK_ARGUMENT)
    .addHelpText('after', examples('berth plan', 'berth plan -f compose.yaml shop', 'berth plan --nodes nodes.json'))
    .action(async (name: string | undefined, flags: FileFlags & { nodes?: string }) => {
      if (flags.nodes === '-' && flags.file?.includes('-')) {
        throw new InputError("-f and --nodes can't both read standard input; give a file for one of them");
      }
      const local = await readStack(output, name, flags);
      const { stack, warnings } = await prepareStack(context, local, flags.nodes ? 'offline-plan' : 'plan');
      const plan = flags.nodes
        ? await planOnFile(stack, flags.nodes)
        : await api.call('POST /v1/plan', { body: stack });
      output.warn(plan.warnings);
      output.result({ ...plan, warnings: [...new Set([...warnings, ...plan.warnings])] }, () => planLines(plan));
    });
  for (const option of [...fileOptions(), ...deployOptions()]) command.addOption(option);
  command.option(
    '--nodes <file>',
    'plan without a cluster, on the nodes in this file (from `berth node ls --json`), taken as empty',
    nonEmpty,
  );
}

export function addRm(program: Command, context: Context): void {
  program
    .command('rm')
    .description('Remove a stack, keeping its volumes\n\nIt waits until the containers are gone.')
    .argument('<stack>', "the stack's name")
    .addOption(detachOption())
    .addOption(timeoutOption())
    .addHelpText('after', examples('berth rm demo', 'berth rm demo --detach'))
    .action(async (stack: string, flags: WaitFlags) => {
      const applied = await context.api.call('DELETE /v1/stacks/:name', { params: { name: stack } });
      const result = await followApplied(context, `removing ${stack}`, applied, [{ stack }], flags);
      printOutcome(context.output, { stack, ...result }, [`Removed ${stack}. Any volumes are kept.`]);
    });
}
