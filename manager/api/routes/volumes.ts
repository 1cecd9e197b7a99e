// Volumes and their moves. The work is done in manager/workers/volumes/.
import { pipeline } from 'node:stream/promises';
import { Refusal } from '../../../shared/util/errors.ts';
import { undoMove } from '../../core/commands/volumes/moves.ts';
import { fullVolumeName, unpinOnRequest } from '../../core/storage/repinning.ts';
import { createVolume, listVolumes, removeVolume } from '../../workers/volumes/operations.ts';
import type { ApiParts, Handlers } from '../context.ts';

export function volumeRoutes(parts: Pick<ApiParts, 'loop' | 'dispatcher' | 'inventory' | 'mover'>) {
  const { loop, inventory, mover } = parts;

  return {
    'GET /v1/volumes': async ({ query }) =>
      (await listVolumes(parts, query.all ?? false)).map(({ nodeId: _, ...view }) => view),

    'POST /v1/volumes': ({ body, token }) => createVolume(parts, body, token.name),

    'DELETE /v1/volumes/:name': ({ params, query, token }) => removeVolume(parts, { ...params, ...query }, token.name),

    'POST /v1/unpin': async ({ body, token }) => {
      await inventory.refreshAll();
      return loop.submit((tx) => unpinOnRequest(tx, body, token.name));
    },

    'POST /v1/volumes/:name/move': ({ params, body, token }) => mover.begin(params.name, body, token.name),

    'DELETE /v1/volumes/:name/move': ({ params: { name }, token }) =>
      loop.submit((tx) => {
        const move = tx.state.volumes.tables.volumeMove.get(fullVolumeName(tx.state, name));
        const view = move && undoMove(tx, move.id, 'the move was cancelled', token.name);
        if (!view) throw new Refusal('not-found', `${name} is not being moved`);
        return view;
      }),

    'GET /v1/volume-moves/:id': ({ params }) => loop.read((state) => mover.viewOf(state, params.id)),

    'PUT /v1/node/volume-transfers/:id': async ({ params, node, raw }) => {
      await pipeline(raw, mover.transfers.take(params.id, 'sender', node.id)).catch(() => {
        throw new Refusal('unavailable', 'the transfer was cut short');
      });
      return {};
    },

    'GET /v1/node/volume-transfers/:id': async ({ params, node }, reply) => {
      const archive = mover.transfers.take(params.id, 'receiver', node.id);
      reply.hijack();
      reply.raw.writeHead(200, { 'content-type': 'application/octet-stream' });
      // The mover learns of a failure from its calls to the two agents.
      await pipeline(archive, reply.raw).catch(() => undefined);
    },
  } satisfies Partial<Handlers>;
}
