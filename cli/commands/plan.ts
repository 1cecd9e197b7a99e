import type { Command } from 'commander';
import type { Plan } from '../../shared/api/schemas.ts';
import type { StackSpec } from '../../shared/model/spec.ts';
import { InputError } from '../../shared/util/errors.ts';
import type { Context } from '../context.ts';
import { completeStack } from '../deploy/local-stack.ts';
import { deployOptions, type FileFlags, fileOptions, readStack, STACK_ARGUMENT } from '../deploy/stack.ts';
import { examples, nonEmpty } from '../flags.ts';
import { planLines } from '../output/placement.ts';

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
  const { cluster, output } = context;
  const command = program
    .command('plan')
    .description('show what deploy would change, start and stop, and where; changes nothing')
    .argument('[stack]', STACK_ARGUMENT)
    .addHelpText('after', examples('berth plan', 'berth plan -f compose.yaml shop', 'berth plan --nodes nodes.json'))
    .action(async (name: string | undefined, flags: FileFlags & { nodes?: string }) => {
      if (flags.nodes === '-' && flags.file?.includes('-')) {
        throw new InputError("-f and --nodes can't both read standard input");
      }
      const local = await readStack(output, name, flags);
      const { stack, warnings } = await completeStack(context, local, flags.nodes ? 'offline-plan' : 'plan');
      const plan = flags.nodes
        ? await planOnFile(stack, flags.nodes)
        : await cluster.call<Plan>('POST', '/v1/plan', stack);
      output.warn(plan.warnings);
      output.result({ ...plan, warnings: [...new Set([...warnings, ...plan.warnings])] }, () => planLines(plan));
    });
  for (const option of [...fileOptions(), ...deployOptions()]) command.addOption(option);
  command.option('--nodes <file>', 'plan offline, on these empty nodes, listed as by `node ls --json`', nonEmpty);
}
