// Snapshots. The work is done in manager/workers/snapshots/.
import type { ApiParts, Handlers } from '../context.ts';

export function snapshotRoutes({ snapshots }: Pick<ApiParts, 'snapshots'>) {
  return {
    'PUT /v1/snapshots/setup': ({ body, token }) => snapshots.setUp(body, token.name),
    'DELETE /v1/snapshots/setup': ({ token }) => snapshots.disable(token.name),
    'GET /v1/snapshots': ({ query }) => snapshots.list(query.of),
    'POST /v1/snapshots': ({ body, token }) => snapshots.create(body.of, token.name),
    'POST /v1/snapshots/check': ({ token }) => snapshots.check(token.name),
    'POST /v1/snapshots/restore': ({ body, query, token }) => snapshots.restore(body, query.force ?? false, token.name),
    'GET /v1/snapshot-runs/:id': ({ params }) => snapshots.runOf(params.id),
  } satisfies Partial<Handlers>;
}
