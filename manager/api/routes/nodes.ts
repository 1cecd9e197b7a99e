import { changeNode, joinNode, removeNode } from '../../core/commands/nodes.ts';
import { planDrain } from '../../core/plan/plan.ts';
import { findNode } from '../../core/state/find.ts';
import { nodeView, nodeViews } from '../../core/views/nodes.ts';
import type { ApiParts, Handlers } from '../context.ts';

export function nodeRoutes({ loop, inventory }: Pick<ApiParts, 'loop' | 'inventory'>) {
  return {
    'POST /v1/join': ({ body, token }) => loop.submit((tx) => joinNode(tx, body, token)),

    'GET /v1/nodes': () => loop.read(nodeViews),

    'GET /v1/nodes/:name': ({ params }) => loop.read((state) => nodeView(state, findNode(state, params.name))),

    'GET /v1/nodes/:name/drain-plan': ({ params }) => loop.read((state, nowMs) => planDrain(state, nowMs, params.name)),

    'PATCH /v1/nodes/:name': async ({ params, body, token }) => {
      await inventory.refreshFor((state) => {
        const tasks = state.tasksByNode.of(findNode(state, params.name).id).values();
        return body.availability === 'drain' ? [...tasks].map(({ spec }) => state.services.get(spec.service)) : [];
      });
      return loop.submit((tx) => nodeView(tx.state, changeNode(tx, params.name, body, token.name)));
    },

    'DELETE /v1/nodes/:name': ({ params, query, token }) =>
      loop.submit((tx) => nodeView(tx.state, removeNode(tx, params.name, query.force ?? false, token.name))),
  } satisfies Partial<Handlers>;
}
