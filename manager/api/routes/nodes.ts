import { changeNode, joinNode, removeNode } from '../../core/commands/nodes.ts';
import { planDrain } from '../../core/plan/plan.ts';
import { findNode } from '../../core/state/find.ts';
import { nodeView, nodeViews } from '../../core/views/nodes.ts';
import { drainNode } from '../../workers/volumes/emptying.ts';
import type { ApiParts, Handlers } from '../context.ts';

export function nodeRoutes(parts: Pick<ApiParts, 'loop' | 'inventory' | 'mover' | 'standbys'>) {
  const { loop } = parts;
  return {
    'POST /v1/join': ({ body, token }) => loop.submit((tx) => joinNode(tx, body, token)),

    'GET /v1/nodes': () => loop.read(nodeViews),

    'GET /v1/nodes/:name': ({ params }) => loop.read((state) => nodeView(state, findNode(state, params.name))),

    'GET /v1/nodes/:name/drain-plan': ({ params }) => loop.read((state, nowMs) => planDrain(state, nowMs, params.name)),

    'PATCH /v1/nodes/:name': async ({ params, body, token }) => {
      if (body.availability === 'drain') await drainNode(parts, params.name, body, false, token.name);
      else await loop.submit((tx) => changeNode(tx, params.name, body, token.name));
      return loop.read((state) => nodeView(state, findNode(state, params.name)));
    },

    'POST /v1/nodes/:name/empty': async ({ params, token }) => {
      await drainNode(parts, params.name, { availability: 'drain' }, true, token.name);
      return loop.read((state) => nodeView(state, findNode(state, params.name)));
    },

    'DELETE /v1/nodes/:name': ({ params, query, token }) =>
      loop.submit((tx) => nodeView(tx.state, removeNode(tx, params.name, query.force ?? false, token.name))),
  } satisfies Partial<Handlers>;
}
