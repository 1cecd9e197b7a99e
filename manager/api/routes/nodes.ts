import { z } from 'zod';
import { NodeChange, NodeView } from '../../../shared/api/schemas.ts';
import { JOIN_PATH, JoinAnswer, JoinRequest } from '../../../shared/protocol/messages.ts';
import { changeNode, joinNode, removeNode } from '../../core/commands/nodes.ts';
import { findNode } from '../../core/state/find.ts';
import { nodeView, nodeViews } from '../../core/views/nodes.ts';
import { refreshInventoryFor } from '../../workers/inventory/refresh.ts';
import { type Api, type ApiParts, READ } from '../context.ts';
import { LIMITS } from '../guard/limits.ts';

const params = z.object({ name: z.string() });
const response = { 200: NodeView };

export function nodeRoutes(api: Api, parts: ApiParts): void {
  const { loop } = parts;

  api.post(
    JOIN_PATH,
    {
      config: { access: 'join', whileRestoring: true },
      bodyLimit: LIMITS.joinBodyBytes,
      schema: { summary: 'Join a node, with an agent token', body: JoinRequest, response: { 200: JoinAnswer } },
    },
    ({ body, token }) => loop.submit((tx) => joinNode(tx, body, token)),
  );

  api.get('/v1/nodes', { config: READ, schema: { summary: 'List nodes', response: { 200: z.array(NodeView) } } }, () =>
    loop.read(nodeViews),
  );

  api.get('/v1/nodes/:name', { config: READ, schema: { summary: 'Show a node', params, response } }, ({ params }) =>
    loop.read((state) => nodeView(state, findNode(state, params.name))),
  );

  api.patch(
    '/v1/nodes/:name',
    { schema: { summary: "Change a node's labels or availability", params, body: NodeChange, response } },
    async ({ params, body, token }) => {
      await refreshInventoryFor(parts, (state) => {
        const tasks = state.tasksByNode.of(findNode(state, params.name).id).values();
        return body.availability === 'drain' ? [...tasks].map(({ spec }) => state.services.get(spec.service)) : [];
      });
      return loop.submit((tx) => nodeView(tx.state, changeNode(tx, params.name, body, token.name)));
    },
  );

  api.delete(
    '/v1/nodes/:name',
    {
      schema: {
        summary: 'Remove a node',
        params,
        querystring: z.object({ force: z.stringbool().optional() }),
        response,
      },
    },
    ({ params, query, token }) =>
      loop.submit((tx) => nodeView(tx.state, removeNode(tx, params.name, query.force ?? false, token.name))),
  );
}
