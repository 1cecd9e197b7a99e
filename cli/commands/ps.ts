import type { Command } from 'commander';
import type { TaskView } from '../../shared/api/schemas.ts';
import { Refusal } from '../../shared/util/errors.ts';
import { withQuery } from '../client/cluster.ts';
import type { Context } from '../context.ts';
import { examples, nonEmpty } from '../flags.ts';
import { taskTable } from '../output/views.ts';

export function addPs(program: Command, { cluster, output }: Context): void {
  program
    .command('ps')
    .description('list tasks: where each runs, or why it does not')
    .argument('[stack|service]', 'a stack or a service (default: all)')
    .option('-a, --all', 'also the tasks that were replaced')
    .option('--node <node>', 'only the tasks on this node', nonEmpty)
    .addHelpText('after', examples('berth ps demo', 'berth ps demo_web --all', 'berth ps --node n2'))
    .action(async (of: string | undefined, { all, node }: { all?: boolean; node?: string }) => {
      const tasks = await cluster.call<TaskView[]>('GET', withQuery('/v1/tasks', { of, node, all }));
      output.result(tasks, () => taskTable(tasks, Date.now()));
      try {
        output.warn(await cluster.call<string[]>('GET', withQuery('/v1/network-warnings', { of })));
      } catch (error) {
        // A manager from before 0.5.0 has no such route.
        if (!(error instanceof Refusal && error.code === 'not-found')) throw error;
      }
    });
}
