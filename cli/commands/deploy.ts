import type { Command } from 'commander';
import type { Context } from '../context.ts';
import { type ForceFlag, forceOption } from '../deploy/confirm.ts';
import { conclude } from '../deploy/rollout.ts';
import { deployOptions, deployStack, type FileFlags, fileOptions, readStack, STACK_ARGUMENT } from '../deploy/stack.ts';
import { detachOption, examples, timeoutOption, type WaitFlags } from '../flags.ts';
import { endpointLines } from '../output/endpoints.ts';

export function addDeploy(program: Command, context: Context): void {
  const command = program
    .command('deploy')
    .description('apply a Compose file as a stack, and wait until it runs')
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
      conclude(context.output, result, [`Deployed ${result.stack}.`, ...endpointLines(result.endpoints)]);
    });
  for (const option of [...fileOptions(), ...deployOptions(), forceOption(), detachOption(), timeoutOption()])
    command.addOption(option);
}
