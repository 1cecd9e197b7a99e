import { z } from 'zod';
import { ClusterEvent, ClusterView } from '../../../shared/api/schemas.ts';
import { VERSION } from '../../../shared/util/version.ts';
import type { State } from '../../core/state/state.ts';
import { MAX_AUDIT_ENTRIES, MAX_EVENTS } from '../../core/state/transaction.ts';
import { type Api, type ApiParts, READ } from '../context.ts';
import { LIMITS } from '../guard/limits.ts';
import { onEachCommit, streamLines } from '../lines.ts';

/** All that is held for a reader that has stopped reading. */
const PAGE_SIZE = 100;

interface Trail {
  size: number;
  last(state: State): number;
  at(state: State, sequence: string): ClusterEvent | undefined;
}

const EVENTS: Trail = {
  size: MAX_EVENTS,
  last: (state) => state.lastEventSequence,
  at: (state, sequence) => state.events.get(sequence),
};

const AUDIT: Trail = {
  size: MAX_AUDIT_ENTRIES,
  last: (state) => state.lastAuditSequence,
  at: (state, sequence) => state.audit.get(sequence),
};

/** The next ones that are still kept, oldest first. */
function pageAfter(state: State, trail: Trail, after: number): ClusterEvent[] {
  const first = Math.max(after, trail.last(state) - trail.size) + 1;
  return Array.from({ length: PAGE_SIZE }, (_, index) => trail.at(state, String(first + index)) ?? []).flat();
}

const Count = z.coerce.number().int().nonnegative();

function trailRoute(api: Api, parts: ApiParts, route: { path: string; summary: string; trail: Trail }): void {
  const { loop } = parts;
  const { path, summary, trail } = route;
  api.get(
    path,
    {
      config: { ...READ, streams: { what: 'streams of events', limit: LIMITS.eventStreams } },
      schema: {
        summary,
        querystring: z.object({ follow: z.stringbool().optional(), after: Count.optional(), limit: Count.optional() }),
        produces: ['application/x-ndjson'],
        response: { 200: ClusterEvent },
      },
    },
    ({ query }, reply) =>
      streamLines(parts, reply, async ({ write, signal }) => {
        const lastAtStart = await loop.read(trail.last);
        // A follower from before a restore may be ahead of the numbers.
        let after = Math.min(lastAtStart, Math.max(query.after ?? 0, lastAtStart - (query.limit ?? trail.size)));
        const writeUpTo = async (last: number): Promise<void> => {
          while (after < last) {
            const page = await loop.read((state) => pageAfter(state, trail, after));
            after = page.at(-1)?.sequence ?? after + PAGE_SIZE;
            await write(page);
          }
        };
        await writeUpTo(lastAtStart);
        if (query.follow) await onEachCommit(parts, signal, async () => writeUpTo(await loop.read(trail.last)));
      }),
  );
}

export function clusterRoutes(api: Api, parts: ApiParts): void {
  const { loop, managers } = parts;

  api.get(
    '/v1/cluster',
    { config: READ, schema: { summary: 'Show the cluster', response: { 200: ClusterView } } },
    () => loop.read(({ cluster }) => ({ id: cluster.id, version: VERSION, epoch: cluster.epoch, managers })),
  );

  api.get('/v1/openapi.json', { config: READ, schema: { summary: 'This document' } }, () => api.describe());

  trailRoute(api, parts, { path: '/v1/events', summary: 'Recent events, one JSON value a line', trail: EVENTS });
  trailRoute(api, parts, { path: '/v1/audit', summary: 'Who changed what, one JSON value a line', trail: AUDIT });
}
