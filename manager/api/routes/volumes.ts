import { pipeline } from 'node:stream/promises';
import { z } from 'zod';
import {
  MoveRequest,
  MoveView,
  UnpinRequest,
  VolumeChange,
  VolumeRequest,
  VolumeView,
} from '../../../shared/api/volumes.ts';
import { transferPath, VolumeName } from '../../../shared/protocol/volumes.ts';
import { Refusal } from '../../../shared/util/errors.ts';
import { beginMove, undoMove } from '../../core/commands/volumes/moves.ts';
import { useOriginal } from '../../core/commands/volumes/originals.ts';
import { checkTarget, proposeMove } from '../../core/plan/volume-move.ts';
import { findNode } from '../../core/state/find.ts';
import { fullVolumeName, release } from '../../core/storage/repinning.ts';
import { examineRoute } from '../../workers/volumes/copy.ts';
import { Mover } from '../../workers/volumes/mover.ts';
import { createVolume, listVolumes, removeVolume } from '../../workers/volumes/objects.ts';
import { type Api, type ApiParts, NODE, READ } from '../context.ts';

const params = z.object({ name: VolumeName });
const byId = z.object({ id: z.string().max(64) });

function moveRoutes(api: Api, parts: ApiParts): void {
  const { loop } = parts;
  const mover = new Mover(parts);
  const response = { 200: MoveView };

  api.post(
    '/v1/volumes/:name/move',
    {
      schema: {
        summary: 'Begin to move a volume, or tell how that same move stands',
        params,
        body: MoveRequest,
        response,
      },
    },
    async ({ params, body, token }) => {
      const name = await loop.read((state) => fullVolumeName(state, params.name));
      if (body.useOriginal) {
        await parts.stock.survey([]);
        return loop.submit((tx) => useOriginal(tx, name, body, token.name));
      }
      const { to, same } = await loop.read((state) => {
        const [to, move] = [findNode(state, body.to), state.volumes.tables.volumeMove.get(name)];
        const isSame = move?.toNodeId === to.id && (!body.from || findNode(state, body.from).id === move.fromNodeId);
        return { to, same: isSame && mover.viewOf(state, move.id) };
      });
      if (same) return same;
      await mover.discardCopies(to.id);
      await parts.stock.survey([]);
      const proposal = await loop.read((state, nowMs) => proposeMove(state, nowMs, name, body));
      const from = await loop.read((state) => findNode(state, proposal.fromNodeId));
      const { warnings } = await examineRoute(parts, { volumes: proposal.volumes, from, to }, 'running');
      return loop.submit((tx) => {
        findNode(tx.state, from.id);
        for (const volume of proposal.volumes) checkTarget(tx.state, volume, findNode(tx.state, to.id));
        return {
          ...beginMove(tx, { ...proposal, id: tx.random.id(), actor: token.name }),
          warnings: [...new Set(warnings)],
        };
      });
    },
  );

  api.delete(
    '/v1/volumes/:name/move',
    { schema: { summary: 'Cancel the move of a volume', params, response } },
    ({ params: { name }, token }) =>
      loop.submit((tx) => {
        const move = tx.state.volumes.tables.volumeMove.get(fullVolumeName(tx.state, name));
        const view = move && undoMove(tx, move.id, 'the move was cancelled', token.name);
        if (!view) throw new Refusal('not-found', `${name} is not being moved`);
        return view;
      }),
  );

  api.get(
    '/v1/volume-moves/:id',
    { config: READ, schema: { summary: 'Tell how a move stands, or how it ended', params: byId, response } },
    ({ params }) => loop.read((state) => mover.viewOf(state, params.id)),
  );

  api.put(
    transferPath(':id'),
    {
      config: NODE,
      schema: { summary: 'Send a volume, as the source of a move', params: byId, response: { 200: z.object({}) } },
    },
    async ({ params, node, raw }) => {
      await pipeline(raw, mover.transfers.take(params.id, 'sender', node.id)).catch(() => {
        throw new Refusal('unavailable', 'the transfer was cut short');
      });
      return {};
    },
  );

  api.get(
    transferPath(':id'),
    { config: NODE, schema: { summary: 'Receive a volume as a tar stream, as the target of a move', params: byId } },
    async ({ params, node }, reply) => {
      const archive = mover.transfers.take(params.id, 'receiver', node.id);
      reply.hijack();
      reply.raw.writeHead(200, { 'content-type': 'application/octet-stream' });
      // The calls to the two agents tell what went wrong.
      await pipeline(archive, reply.raw).catch(() => undefined);
    },
  );
}

export function volumeRoutes(api: Api, parts: ApiParts): void {
  moveRoutes(api, parts);

  api.get(
    '/v1/volumes',
    {
      config: READ,
      schema: {
        summary: 'List volumes; with all, the anonymous ones of tasks too',
        querystring: z.object({ all: z.stringbool().optional() }),
        response: { 200: z.array(VolumeView) },
      },
    },
    async ({ query }) => (await listVolumes(parts, query.all ?? false)).map(({ nodeId: _, ...view }) => view),
  );

  api.post(
    '/v1/volumes',
    { schema: { summary: 'Create a volume', body: VolumeRequest, response: { 200: VolumeChange } } },
    ({ body, token }) => createVolume(parts, body, token.name),
  );

  api.post(
    '/v1/unpin',
    {
      schema: {
        summary: 'Let go of a volume or a bound path on one node, and delete nothing',
        body: UnpinRequest,
        response: { 200: VolumeChange },
      },
    },
    async ({ body, token }) => {
      await parts.stock.refreshAll();
      return parts.loop.submit((tx) => release(tx, body, token.name));
    },
  );

  api.delete(
    '/v1/volumes/:name',
    {
      schema: {
        summary: 'Remove a volume from one node, or give up one whose node is gone',
        params,
        querystring: z.object({ node: z.string().optional(), forget: z.stringbool().optional() }),
        response: { 200: VolumeChange },
      },
    },
    ({ params, query, token }) => removeVolume(parts, { ...params, ...query }, token.name),
  );
}
