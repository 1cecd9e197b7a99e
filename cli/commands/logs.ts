import { type Command, InvalidArgumentError } from 'commander';
import type { LogEntry } from '../../shared/api.ts';
import { parseDurationMs } from '../../shared/quantity.ts';
import { withQuery } from '../cluster.ts';
import type { Context } from '../context.ts';
import { count, examples } from '../flags.ts';
import { printable } from '../output/text.ts';
import { logRenderer } from '../output/views.ts';

interface LogsFlags {
  follow?: boolean;
  tail?: number | 'all';
  since?: number;
  timestamps?: boolean;
}

/** Reads a duration before now, or a date or time. One with no zone is local, as in `docker logs`. */
export function readSinceMs(text: string, nowMs: number): number {
  const dated = /^\d{4}-\d\d-\d\d(.*)$/.exec(text);
  try {
    const sinceMs = dated ? Date.parse(dated[1] ? text : `${text}T00:00`) : nowMs - parseDurationMs(text);
    if (!Number.isNaN(sinceMs)) return Math.max(0, sinceMs);
  } catch {
    // The error below names both forms.
  }
  throw new InvalidArgumentError('write a duration such as 10m, or a time such as 2026-01-31T08:00:00Z');
}

export function addLogs(program: Command, { cluster, output }: Context): void {
  program
    .command('logs')
    .description("print containers' output, from every node")
    .argument('<service|stack|task>', "a service, a stack or a task's id")
    .option('-f, --follow', 'go on printing new lines')
    .option('-n, --tail <lines>', 'only the last lines of each task', (text) => (text === 'all' ? text : count(text)))
    .option('--since <when>', 'only lines after a time, or within a duration', (text) => readSinceMs(text, Date.now()))
    .option('-t, --timestamps', 'show the time of each line')
    .addHelpText(
      'after',
      examples('berth logs demo_web', 'berth logs -f --tail 20 demo', 'berth logs -t --since 10m demo_web'),
    )
    .action(async (of: string, { follow, tail, since: sinceMs, timestamps = false }: LogsFlags) => {
      const path = withQuery('/v1/logs', { of, follow, tail: tail === 'all' ? undefined : tail, sinceMs });
      const render = logRenderer(timestamps);
      for await (const entry of cluster.lines<LogEntry>(path, output.closed)) {
        if ('warning' in entry) output.complain(`warning: ${printable(entry.warning)}`);
        else await output.item(entry, () => [render(entry)]);
      }
    });
}
