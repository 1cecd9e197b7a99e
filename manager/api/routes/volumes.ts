// Volumes and their moves. The work is done in manager/workers/volumes/.
import { pipeline } from 'node:stream/promises';
import { Refusal } from '../../../shared/util/errors.ts';
import { cancelMove, movesUnderWay } from '../../core/commands/volumes/moves.ts';
import { unpinOnRequest } from '../../core/storage/repinning.ts';
import { createVolume, listVolumes, removeVolume } from '../../workers/volumes/operations.ts';
import type { ApiParts, Handlers } from '../context.ts';

export function volumeRoutes(
  parts: Pick<ApiParts, 'loop' | 'dispatcher' | 'inventory' | 'mover' | 'staging' | 'leases' | 'standbys'>,
) {
  const { loop, inventory, mover, staging, leases, standbys } = parts;

  return {
    'GET /v1/volumes': async ({ query }) =>
      (await listVolumes(parts, query.all ?? false)).map(({ nodeId: _, ...view }) => view),

    'POST /v1/volumes': ({ body, token }) => createVolume(parts, body, token.name),

    'DELETE /v1/volumes/:name': ({ params, query, token }) => removeVolume(parts, { ...params, ...query }, token.name),

    'POST /v1/unpin': async ({ body, token }) => {
      await inventory.refreshAll();
      return loop.submit((tx) => unpinOnRequest(tx, body, token.name));
    },

    'POST /v1/volumes/:name/move': ({ params, query, body, token }) =>
      mover.begin(params.name, body, token.name, query.force),

    'DELETE /v1/volumes/:name/move': ({ params, token }) =>
      loop.submit((tx) => cancelMove(tx, params.name, token.name)),

    'POST /v1/services/:name/failover': ({ params, query, token }) =>
      standbys.failOver(params.name, query.force ?? false, token.name),

    'PUT /v1/node/leases/:id': ({ params, body, node }) =>
      loop.read((state) => ({ isRenewed: leases.renew(state, node.id, params.id, body.isRunning) })),

    'GET /v1/volume-moves': () => loop.read((state) => movesUnderWay(state).map(({ id }) => mover.viewOf(state, id))),

    'GET /v1/volume-moves/:id': ({ params }) => loop.read((state) => mover.viewOf(state, params.id)),

    'PUT /v1/node/volume-transfers/:id': async ({ params, node, raw }) => {
      await pipeline(raw, staging.transfers.take(params.id, 'sender', node.id, raw.socket)).catch(() => {
        throw new Refusal('unavailable', 'the transfer was cut short');
      });
      return {};
    },

    'GET /v1/node/volume-transfers/:id': async ({ params, node }, reply) => {
      const archive = staging.transfers.take(params.id, 'receiver', node.id, reply.raw.socket);
      reply.hijack();
      reply.raw.writeHead(200, { 'content-type': 'application/octet-stream' });
      // The mover learns of a failure from its calls to the two agents.
      await pipeline(archive, reply.raw).catch(() => undefined);
    },
  } satisfies Partial<Handlers>;
}
