import type { Command } from 'commander';
import type { LogEntry } from '../../shared/api/schemas.ts';
import { Cursor } from '../../shared/protocol/log-cursor.ts';
import { withReconnect } from '../client/reconnect.ts';
import type { Context, Session } from '../context.ts';
import { count, examples, sinceOption } from '../flags.ts';
import { printable } from '../output/text.ts';
import { logRenderer } from '../output/views.ts';

/** How far back a reconnect asks again. It covers nodes whose lines lag, through a slow clock or in transit. */
const REPLAY_MS = 60_000;
const MAX_CURSORS = 10_000;
const MAX_MEASURED_LINES = 1000;

interface LogsQuery {
  of: string;
  tail: number | undefined;
  sinceMs: number | undefined;
}

interface LogsFlags {
  follow?: boolean;
  tail?: number | 'all';
  since?: number;
  timestamps?: boolean;
}

/** Follows a log. After a manager's restart it asks again from a little before the latest line, and skips repeats. */
export async function* followLogs({ api, output }: Session, query: LogsQuery): AsyncGenerator<LogEntry> {
  // This call is not retried, so that a missing manager is an error at once.
  await api.call('GET /v1/cluster');
  const cursors = new Map<string, Cursor>();
  const earliestMs = Math.max(query.sinceMs ?? 0, query.tail === 0 ? Date.now() : 0);
  let [latest, isFirst] = ['', true];
  const open = (): AsyncGenerator<LogEntry> => {
    const sinceMs = Math.max(earliestMs, (Date.parse(latest) || 0) - REPLAY_MS);
    const wanted = isFirst ? query : { of: query.of, sinceMs };
    isFirst = false;
    for (const cursor of cursors.values()) cursor.rewind();
    return api.lines('GET /v1/logs', { query: { ...wanted, follow: true }, signal: output.closed });
  };
  for await (const entry of withReconnect(output, open)) {
    if ('text' in entry) {
      const cursor = cursors.get(entry.task) ?? new Cursor();
      cursors.set(entry.task, cursor);
      const [oldest = ''] = cursors.keys();
      if (cursors.size > MAX_CURSORS) cursors.delete(oldest);
      if (cursor.unseen([entry]).length === 0) continue;
      if (entry.time > latest) latest = entry.time;
    }
    yield entry;
  }
}

/** Passes the first lines to `measure` before yielding any, so that their prefixes can be padded to one width. */
export async function* measureFirst(
  entries: AsyncIterable<LogEntry>,
  measure: (entry: LogEntry) => void,
): AsyncGenerator<LogEntry> {
  const held: LogEntry[] = [];
  let seen = 0;
  try {
    for await (const entry of entries) {
      if (seen < MAX_MEASURED_LINES) measure(entry);
      held.push(entry);
      if (++seen >= MAX_MEASURED_LINES) yield* held.splice(0);
    }
  } finally {
    // Lines that arrived before a failure are still printed.
    yield* held;
  }
}

export function addLogs(program: Command, { api, output, names }: Context): void {
  program
    .command('logs')
    .description('Show the logs of a stack, service or task, from all nodes')
    .argument('[service|stack|task]', "a service, a stack, a task's id, or SERVICE.SLOT (default: this folder's stack)")
    .option('-f, --follow', 'keep printing new lines')
    .option('-n, --tail <lines>', "show only this many of each task's last lines", (text) =>
      text === 'all' ? text : count(text),
    )
    .addOption(sinceOption('lines'))
    .option('-t, --timestamps', 'show the time of each line')
    .addHelpText(
      'after',
      examples('berth logs demo_web', 'berth logs -f --tail 20 demo', 'berth logs -t --since 10m demo_web.2'),
    )
    .action(async (name: string | undefined, { follow, tail, since: sinceMs, timestamps = false }: LogsFlags) => {
      const query = { of: await names.required(name), tail: tail === 'all' ? undefined : tail, sinceMs };
      const render = logRenderer(timestamps);
      const entries = follow
        ? followLogs({ api, output }, query)
        : measureFirst(
            api.lines('GET /v1/logs', { query, signal: output.closed }),
            (entry) => 'text' in entry && render(entry),
          );
      for await (const entry of entries) {
        if ('warning' in entry) output.printStderr(`warning: ${printable(entry.warning)}`);
        else await output.item(entry, () => [render(entry)]);
      }
    });
}
