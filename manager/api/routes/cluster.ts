import { z } from 'zod';
import { ClusterEvent, ClusterView } from '../../../shared/api.ts';
import { VERSION } from '../../../shared/version.ts';
import type { State } from '../../state/state.ts';
import { MAX_EVENTS } from '../../turn.ts';
import { type Api, type ApiParts, READ } from '../context.ts';
import { onEachCommit, streamLines } from '../lines.ts';

/** The newest `limit` events after a sequence number, oldest first. */
function eventsAfter(state: State, after: number, limit: number): ClusterEvent[] {
  const events: ClusterEvent[] = [];
  const first = Math.max(after, state.lastEventSequence - Math.min(limit, MAX_EVENTS)) + 1;
  for (let sequence = first; sequence <= state.lastEventSequence; sequence++) {
    const event = state.events.get(String(sequence));
    if (event) events.push(event);
  }
  return events;
}

const Count = z.coerce.number().int().nonnegative();

export function clusterRoutes(api: Api, parts: ApiParts): void {
  const { loop, managers } = parts;

  api.get(
    '/v1/cluster',
    { config: READ, schema: { summary: 'Show the cluster', response: { 200: ClusterView } } },
    () => loop.read(({ cluster }) => ({ id: cluster.id, version: VERSION, epoch: cluster.epoch, managers })),
  );

  api.get('/v1/openapi.json', { config: READ, schema: { summary: 'This document' } }, () => api.swagger());

  api.get(
    '/v1/events',
    {
      config: READ,
      schema: {
        summary: 'Recent events, one JSON value a line',
        querystring: z.object({ follow: z.stringbool().optional(), after: Count.optional(), limit: Count.optional() }),
        produces: ['application/x-ndjson'],
        response: { 200: ClusterEvent },
      },
    },
    ({ query }, reply) =>
      streamLines(parts, reply, async ({ write, signal }) => {
        let after = query.after ?? 0;
        const pass = async (limit: number): Promise<void> => {
          const events = await loop.read((state) => {
            const found = eventsAfter(state, after, limit);
            after = state.lastEventSequence;
            return found;
          });
          if (events.length > 0) await write(events);
        };
        await pass(query.limit ?? MAX_EVENTS);
        if (query.follow) await onEachCommit(parts, signal, () => pass(MAX_EVENTS));
      }),
  );
}
