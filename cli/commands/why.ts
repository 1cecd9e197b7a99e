import type { Command } from 'commander';
import type { Explanation } from '../../shared/api/schemas.ts';
import { pathOf } from '../client/cluster.ts';
import type { Context } from '../context.ts';
import { examples } from '../flags.ts';
import { explanationLines } from '../output/placement.ts';

export function addWhy(program: Command, { cluster, output }: Context): void {
  program
    .command('why')
    .description("say, node by node, what keeps a service's tasks away, and what would help")
    .argument('<service>', "the service's name, STACK_SERVICE")
    .addHelpText('after', examples('berth why demo_web', 'berth why demo_web --json'))
    .action(async (name: string) => {
      const explanation = await cluster.call<Explanation>('GET', `${pathOf('services', name)}/why`);
      output.result(explanation, () => explanationLines(explanation));
    });
}
