// The commands that report on stacks and services: `ls`, `ps`, `why` and `history`.
import type { Command } from 'commander';
import { bareName } from '../client/project.ts';
import type { Context } from '../context.ts';
import { allStacksOption, examples, listedScope, nonEmpty } from '../flags.ts';
import { historyTable } from '../output/history.ts';
import type { Output } from '../output/output.ts';
import { explanationLines } from '../output/placement.ts';
import { serviceTable, shortenedNote, taskTable } from '../output/views.ts';

function noteShortened(output: Output, rows: Parameters<typeof shortenedNote>[0]): void {
  if (!output.json) for (const line of shortenedNote(rows)) output.printStderr(line);
}

export function addLs(program: Command, { api, output }: Context): void {
  program
    .command('ls')
    .description('List services, and how many replicas of each are running')
    .addHelpText('after', examples('berth ls', 'berth ls --json'))
    .action(async () => {
      const services = await api.call('GET /v1/services');
      output.result(services, () => serviceTable(services, Date.now()));
      noteShortened(
        output,
        services.map(({ name, reason }) => ({ service: name, reason })),
      );
    });
}

export function addPs(program: Command, context: Context): void {
  const { api, output } = context;
  program
    .command('ps')
    .description("List containers: where each runs, or why it doesn't")
    .argument('[stack|service]', "a stack or a service (default: this folder's stack, or else all)")
    .addOption(allStacksOption())
    .option('-a, --all', 'also show tasks that have been replaced')
    .option('--node <node>', 'show only the tasks on this node', nonEmpty)
    .addHelpText('after', examples('berth ps demo', 'berth ps demo_web --all', 'berth ps --node n2'))
    .action(
      async (
        name: string | undefined,
        { all, node, allStacks }: { all?: boolean; node?: string; allStacks?: boolean },
      ) => {
        const of = await listedScope(context, name, allStacks || (node !== undefined && name === undefined));
        const tasks = await api.call('GET /v1/tasks', { query: { of, node, all } });
        output.result(tasks, () => taskTable(tasks, Date.now()));
        noteShortened(
          output,
          tasks.filter(({ desired }) => desired !== 'shutdown'),
        );
        output.warn(await api.call('GET /v1/network-warnings', { query: { of } }));
      },
    );
}

export function addWhy(program: Command, { api, output, names }: Context): void {
  program
    .command('why')
    .description(
      "Explain why a service isn't running, and how to fix it\n\nIt lists, node by node, what keeps the service's tasks from being placed there.",
    )
    .argument('<service>', "the service's name, STACK_SERVICE")
    .addHelpText('after', examples('berth why demo_web', 'berth why demo_web --json'))
    .action(async (typed: string) => {
      const name = await names.service(typed);
      const explanation = await api.call('GET /v1/services/:name/why', { params: { name } });
      output.result(explanation, () => explanationLines(explanation));
    });
}

export function addHistory(program: Command, { api, output, names }: Context): void {
  program
    .command('history')
    .description("List a stack's revisions, and what each one changed")
    .argument('[stack]', "the stack's name (default: this folder's)")
    .addHelpText('after', examples('berth history demo', 'berth history demo --json'))
    .action(async (typed: string | undefined) => {
      const stack = bareName(typed ?? (await names.required(undefined)));
      const revisions = await api.call('GET /v1/stacks/:name/history', { params: { name: stack } });
      output.result(revisions, () => historyTable(revisions));
    });
}
