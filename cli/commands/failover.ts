import type { Command } from 'commander';
import type { Context } from '../context.ts';
import { type ForceFlag, forceOption, withConfirmation } from '../deploy/confirm.ts';
import { followMove } from '../deploy/moves.ts';
import { detachOption, durationMs, examples } from '../flags.ts';
import { whileAsking } from '../output/interrupt.ts';

interface Flags extends ForceFlag {
  detach?: boolean;
  timeout?: number;
}

export function addFailover(program: Command, context: Context): void {
  const { api, output, names } = context;
  program
    .command('failover')
    .description(
      "Make a service's standby copy the live one\n\nIf the service's node answers, a last pass is made and nothing is lost. Otherwise the service goes on from the last copy, once you confirm that. What the old node has is kept.",
    )
    .argument('<service>', 'a service that has x-berth.standby')
    .addOption(forceOption())
    .addOption(detachOption())
    .option(
      '--timeout <duration>',
      'how long to wait; the failover continues afterwards (default: until it ends)',
      durationMs,
    )
    .addHelpText('after', examples('berth failover demo_db', 'berth failover demo_db --force'))
    .action(async (typed: string, flags: Flags) => {
      const name = await names.service(typed);
      const begun = await withConfirmation(context, flags, (force) =>
        whileAsking(context, 'failover', () =>
          api.call('POST /v1/services/:name/failover', { params: { name }, query: { force } }),
        ),
      );
      output.print([`Switching ${begun.services.join(', ')} from ${begun.from} to the standby on ${begun.to}`]);
      if (flags.detach) return output.result(begun, () => []);
      await followMove(context, begun, {
        subject: name,
        done: ({ to }) => [`The live copy is now on ${to}.`],
        timeout: flags.timeout,
      });
    });
}
