import type { Command } from 'commander';
import { Option } from 'commander';
import type { TaskStats } from '../../shared/protocol/usage.ts';
import { systemClock } from '../../shared/util/clock.ts';
import { formatBytes } from '../../shared/util/quantity.ts';
import { pause } from '../../shared/util/wait.ts';
import { withReconnect } from '../client/reconnect.ts';
import type { Context } from '../context.ts';
import { allStacksOption, examples, listedScope, nonEmpty } from '../flags.ts';
import { isTerminal } from '../output/output.ts';
import { table } from '../output/table.ts';

const EVERY_MS = 3000;
const CLEAR_SCREEN = '\x1b[H\x1b[2J';

function amounts(...bytes: (number | null)[]): string | null {
  return bytes.includes(null) ? null : bytes.map((each) => formatBytes(each ?? 0).replace(' ', '')).join('/');
}

function statsTable(rows: TaskStats[]): string[] {
  return table(rows, {
    TASK: ({ service, slot }) => `${service}.${slot}`,
    NODE: ({ node }) => node,
    CPU: ({ cpus }) => (cpus === null ? null : `${(cpus * 100).toFixed(1)}%`),
    'MEMORY/LIMIT': (row) => amounts(row.memoryBytes, row.memoryLimitBytes),
    'RECEIVED/SENT': (row) => amounts(row.networkReceivedBytes, row.networkSentBytes),
    'READ/WRITTEN': (row) => amounts(row.diskReadBytes, row.diskWrittenBytes),
    PIDS: ({ processes }) => processes,
    NOTE: ({ reason }) => reason,
  });
}

interface StatsFlags {
  follow?: boolean;
  node?: string;
  allStacks?: boolean;
}

export function addStats(program: Command, context: Context): void {
  const { api, output } = context;
  program
    .command('stats')
    .description(
      "Show each task's CPU, memory, network and disk use\n\nAs in `docker stats`, 100% is one CPU, and the totals count from the container's start.",
    )
    .argument('[stack|service]', "a stack or a service (default: this folder's stack, or else all)")
    .option('-f, --follow', 'measure again every 3 s')
    .option('--node <node>', 'show only the tasks on this node', nonEmpty)
    .addOption(allStacksOption())
    .addOption(new Option('--no-stream', 'it measures once unless you add --follow').hideHelp())
    .addHelpText('after', examples('berth stats', 'berth stats -f demo', 'berth stats --node n2 --json'))
    .action(async (name: string | undefined, { follow, node, allStacks }: StatsFlags) => {
      const query = {
        of: await listedScope(context, name, allStacks || (node !== undefined && name === undefined)),
        node,
      };
      const first = await api.call('GET /v1/stats', { query });
      if (!follow) return output.result(first, () => statsTable(first));
      async function* later(): AsyncGenerator<TaskStats[]> {
        for (
          await pause(systemClock, EVERY_MS, output.closed);
          !output.closed.aborted;
          await pause(systemClock, EVERY_MS, output.closed)
        )
          yield await api.call('GET /v1/stats', { query });
      }
      const show = (rows: TaskStats[]): Promise<void> => {
        const redraws = isTerminal(output.stdout) && !output.json;
        if (redraws) output.writeRaw(CLEAR_SCREEN);
        return output.item(rows, () => [...statsTable(rows), ...(redraws ? [] : [''])]);
      };
      await show(first);
      for await (const rows of withReconnect(output, later)) await show(rows);
    });
}
