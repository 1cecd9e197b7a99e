import type { Command } from 'commander';
import type { Applied } from '../../shared/api/schemas.ts';
import { pathOf } from '../client/cluster.ts';
import type { Context } from '../context.ts';
import { conclude, followApplied, servicesOf } from '../deploy/rollout.ts';
import { detachOption, examples, timeoutOption, type WaitFlags } from '../flags.ts';

export function addRestart(program: Command, context: Context): void {
  program
    .command('restart')
    .description("replace a service's tasks under its update rules, and wait until they run; a job runs now")
    .argument('<service>', "the service's name, STACK_SERVICE")
    .addOption(detachOption())
    .addOption(timeoutOption())
    .addHelpText('after', examples('berth restart demo_web', 'berth restart demo_backup --detach'))
    .action(async (name: string, flags: WaitFlags) => {
      const applied = await context.cluster.call<Applied>('POST', `${pathOf('services', name)}/restart`);
      const result = await followApplied(context, `restarting ${name}`, applied, servicesOf(applied), flags);
      conclude(context.output, result, [`Restarted ${name}.`]);
    });
}
