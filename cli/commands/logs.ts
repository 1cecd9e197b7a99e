import { type Command, InvalidArgumentError } from 'commander';
import type { LogEntry } from '../../shared/api/schemas.ts';
import { Cursor } from '../../shared/protocol/log-cursor.ts';
import { parseDurationMs } from '../../shared/util/quantity.ts';
import { withQuery } from '../client/cluster.ts';
import { throughRestarts } from '../client/reconnect.ts';
import type { Context, Session } from '../context.ts';
import { count, examples } from '../flags.ts';
import { printable } from '../output/text.ts';
import { logRenderer } from '../output/views.ts';

/** How far a node's lines may lag behind another's, by its clock or on their way, and still not be lost in a restart. */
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

/** After a manager's restart it asks again from a little before the latest line, and drops what it has given. */
export async function* followLogs({ cluster, output }: Session, query: LogsQuery): AsyncGenerator<LogEntry> {
  // Asked apart, so that a manager that isn't there at all is an error at once.
  await cluster.call('GET', '/v1/cluster');
  const cursors = new Map<string, Cursor>();
  const earliestMs = Math.max(query.sinceMs ?? 0, query.tail === 0 ? Date.now() : 0);
  let [latest, isFirst] = ['', true];
  const open = (): AsyncGenerator<LogEntry> => {
    const sinceMs = Math.max(earliestMs, (Date.parse(latest) || 0) - REPLAY_MS);
    const path = withQuery('/v1/logs', { ...(isFirst ? query : { of: query.of, sinceMs }), follow: true });
    isFirst = false;
    for (const cursor of cursors.values()) cursor.rewind();
    return cluster.lines<LogEntry>(path, output.closed);
  };
  for await (const entry of throughRestarts(output, open)) {
    if ('text' in entry) {
      const cursor = cursors.get(entry.task) ?? new Cursor();
      cursors.set(entry.task, cursor);
      if (cursors.size > MAX_CURSORS) cursors.delete(cursors.keys().next().value as string);
      if (cursor.unseen([entry]).length === 0) continue;
      if (entry.time > latest) latest = entry.time;
    }
    yield entry;
  }
}

/** Shows `measure` the first lines before any is given, so that their prefixes have one width. */
export async function* measured(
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
    // What came before a failure is still printed.
    yield* held;
  }
}

export function addLogs(program: Command, { cluster, output }: Context): void {
  program
    .command('logs')
    .description("print containers' output, from every node")
    .argument('<service|stack|task>', "a service, a stack, a task's id, or SERVICE.SLOT")
    .option('-f, --follow', 'go on printing new lines')
    .option('-n, --tail <lines>', 'only the last lines of each task', (text) => (text === 'all' ? text : count(text)))
    .option('--since <when>', 'only lines after a time, or within a duration', (text) => readSinceMs(text, Date.now()))
    .option('-t, --timestamps', 'show the time of each line')
    .addHelpText(
      'after',
      examples('berth logs demo_web', 'berth logs -f --tail 20 demo', 'berth logs -t --since 10m demo_web.2'),
    )
    .action(async (of: string, { follow, tail, since: sinceMs, timestamps = false }: LogsFlags) => {
      const query = { of, tail: tail === 'all' ? undefined : tail, sinceMs };
      const render = logRenderer(timestamps);
      const entries = follow
        ? followLogs({ cluster, output }, query)
        : measured(
            cluster.lines<LogEntry>(withQuery('/v1/logs', query), output.closed),
            (entry) => 'text' in entry && render(entry),
          );
      for await (const entry of entries) {
        if ('warning' in entry) output.complain(`warning: ${printable(entry.warning)}`);
        else await output.item(entry, () => [render(entry)]);
      }
    });
}
