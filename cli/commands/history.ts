import type { Command } from 'commander';
import type { Revision } from '../../shared/api/schemas.ts';
import { pathOf } from '../client/cluster.ts';
import type { Context } from '../context.ts';
import { examples } from '../flags.ts';
import { historyTable } from '../output/history.ts';

export function addHistory(program: Command, { cluster, output }: Context): void {
  program
    .command('history')
    .description("list a stack's revisions, and what each changed")
    .argument('<stack>', "the stack's name")
    .addHelpText('after', examples('berth history demo', 'berth history demo --json'))
    .action(async (stack: string) => {
      const revisions = await cluster.call<Revision[]>('GET', `${pathOf('stacks', stack)}/history`);
      output.result(revisions, () => historyTable(revisions));
    });
}
