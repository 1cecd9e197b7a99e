import type { Command } from 'commander';
import type { QueryOf } from '../../shared/api/routes.ts';
import type { ClusterEvent } from '../../shared/api/schemas.ts';
import { withReconnect } from '../client/reconnect.ts';
import type { Context, Session } from '../context.ts';
import { count, examples, sinceOption } from '../flags.ts';
import { eventLine } from '../output/views.ts';

const DEFAULT_TAIL = 50;

type EventsRoute = 'GET /v1/events' | 'GET /v1/audit';

interface EventsFlags {
  follow?: boolean;
  tail?: number;
  since?: number;
  audit?: boolean;
}

function readEvents(
  { api, output }: Session,
  route: EventsRoute,
  query: QueryOf<EventsRoute>,
): AsyncGenerator<ClusterEvent> {
  return api.lines(route, { query, signal: output.closed });
}

/** Yields the recent events and then the new ones. After a manager's restart it resumes from the last one yielded. */
export async function* followEvents(
  session: Session,
  { limit, ...filter }: Pick<QueryOf<EventsRoute>, 'limit' | 'of' | 'sinceMs'>,
  route: EventsRoute = 'GET /v1/events',
): AsyncGenerator<ClusterEvent> {
  // The recent events are fetched first with no retries, so that a missing manager is an error at once. They also tell
  // where the log ends.
  const recent: ClusterEvent[] = [];
  for await (const event of readEvents(session, route, { ...filter, limit: limit === 0 ? 1 : limit }))
    recent.push(event);
  if (limit !== 0) yield* recent;
  let after = recent.at(-1)?.sequence ?? 0;
  const events = withReconnect(session.output, () => readEvents(session, route, { ...filter, follow: true, after }));
  for await (const event of events) {
    after = event.sequence;
    yield event;
  }
}

export function addEvents(program: Command, context: Context): void {
  program
    .command('events')
    .description('Show what has happened in the cluster')
    .argument('[stack|service]', 'a stack or a service (default: the whole cluster)')
    .option('-f, --follow', 'keep printing new events')
    .option(
      '-n, --tail <events>',
      `how many recent events to print (default: ${DEFAULT_TAIL}, or with --since all)`,
      count,
    )
    .addOption(sinceOption('events'))
    .option('--audit', 'show the audit trail: only changes and who made them, kept for longer')
    .addHelpText(
      'after',
      examples(
        'berth events',
        'berth events --since 12h demo_db',
        'berth events -f --tail 0 --json',
        'berth events --audit -n 10000',
      ),
    )
    .action(async (name: string | undefined, { follow, tail, audit, since: sinceMs }: EventsFlags) => {
      const route = audit ? 'GET /v1/audit' : 'GET /v1/events';
      const of = name && (await context.names.target(name));
      const query = { of, sinceMs, limit: tail ?? (sinceMs === undefined ? DEFAULT_TAIL : undefined) };
      const events = follow ? followEvents(context, query, route) : readEvents(context, route, query);
      for await (const event of events) await context.output.item(event, () => [eventLine(event)]);
    });
}
