// The commands that report on stacks and services: `ls`, `ps`, `why` and `history`.
import type { Command } from 'commander';
import type { Context } from '../context.ts';
import { examples, nonEmpty } from '../flags.ts';
import { historyTable } from '../output/history.ts';
import { explanationLines } from '../output/placement.ts';
import { serviceTable, taskTable } from '../output/views.ts';

export function addLs(program: Command, { api, output }: Context): void {
  program
    .command('ls')
    .description('List services, and how many replicas of each are running')
    .addHelpText('after', examples('berth ls', 'berth ls --json'))
    .action(async () => {
      const services = await api.call('GET /v1/services');
      output.result(services, () => serviceTable(services, Date.now()));
    });
}

export function addPs(program: Command, { api, output }: Context): void {
  program
    .command('ps')
    .description("List containers: where each runs, or why it doesn't")
    .argument('[stack|service]', 'a stack or a service (default: all)')
    .option('-a, --all', 'also show tasks that have been replaced')
    .option('--node <node>', 'show only the tasks on this node', nonEmpty)
    .addHelpText('after', examples('berth ps demo', 'berth ps demo_web --all', 'berth ps --node n2'))
    .action(async (of: string | undefined, { all, node }: { all?: boolean; node?: string }) => {
      const tasks = await api.call('GET /v1/tasks', { query: { of, node, all } });
      output.result(tasks, () => taskTable(tasks, Date.now()));
      output.warn(await api.call('GET /v1/network-warnings', { query: { of } }));
    });
}

export function addWhy(program: Command, { api, output }: Context): void {
  program
    .command('why')
    .description(
      "Explain why a service isn't running, and how to fix it\n\nIt lists, node by node, what keeps the service's tasks from being placed there.",
    )
    .argument('<service>', "the service's name, STACK_SERVICE")
    .addHelpText('after', examples('berth why demo_web', 'berth why demo_web --json'))
    .action(async (name: string) => {
      const explanation = await api.call('GET /v1/services/:name/why', { params: { name } });
      output.result(explanation, () => explanationLines(explanation));
    });
}

export function addHistory(program: Command, { api, output }: Context): void {
  program
    .command('history')
    .description("List a stack's revisions, and what each one changed")
    .argument('<stack>', "the stack's name")
    .addHelpText('after', examples('berth history demo', 'berth history demo --json'))
    .action(async (stack: string) => {
      const revisions = await api.call('GET /v1/stacks/:name/history', { params: { name: stack } });
      output.result(revisions, () => historyTable(revisions));
    });
}
