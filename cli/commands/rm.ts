import type { Command } from 'commander';
import type { Applied } from '../../shared/api/schemas.ts';
import { pathOf } from '../client/cluster.ts';
import type { Context } from '../context.ts';
import { conclude, followApplied } from '../deploy/rollout.ts';
import { detachOption, examples, timeoutOption, type WaitFlags } from '../flags.ts';

export function addRm(program: Command, context: Context): void {
  program
    .command('rm')
    .description('remove a stack, and wait until its containers are gone; volumes are kept')
    .argument('<stack>', "the stack's name")
    .addOption(detachOption())
    .addOption(timeoutOption())
    .addHelpText('after', examples('berth rm demo', 'berth rm demo --detach'))
    .action(async (stack: string, flags: WaitFlags) => {
      const applied = await context.cluster.call<Applied>('DELETE', pathOf('stacks', stack));
      const result = await followApplied(context, `removing ${stack}`, applied, [{ stack }], flags);
      conclude(context.output, { stack, ...result }, [`Removed ${stack}. Any volumes are kept.`]);
    });
}
