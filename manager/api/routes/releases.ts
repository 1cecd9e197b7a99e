import { z } from 'zod';
import { Applied, ForceQuery, Plan, RebalanceRequest, Revision, RollbackRequest } from '../../../shared/api/schemas.ts';
import { rebalance } from '../../core/commands/rebalance.ts';
import { restartService, rollBack } from '../../core/commands/stacks.ts';
import { planDrain, planRebalance } from '../../core/plan/plan.ts';
import { findServices } from '../../core/state/find.ts';
import { historyOf } from '../../core/views/history.ts';
import { refreshInventoryFor } from '../../workers/inventory/refresh.ts';
import { audited } from '../audited.ts';
import { type Api, type ApiParts, READ } from '../context.ts';

const params = z.object({ name: z.string() });

export function releaseRoutes(api: Api, parts: ApiParts): void {
  const { loop } = parts;

  api.get(
    '/v1/stacks/:name/history',
    {
      config: READ,
      schema: { summary: "A stack's revisions, oldest first", params, response: { 200: z.array(Revision) } },
    },
    ({ params }) => loop.read((state, nowMs) => historyOf(state, nowMs, params.name)),
  );

  api.post(
    '/v1/rollback',
    {
      schema: {
        summary: 'Bring a stack or a service back to a revision',
        querystring: ForceQuery,
        body: RollbackRequest,
        response: { 200: Applied },
      },
    },
    async ({ body: { name, revision }, query, token: { name: actor } }) => {
      await refreshInventoryFor(parts, (state) => findServices(state, name));
      const entry = { type: 'stack.rolled-back', message: `${name} was rolled back`, actor };
      return loop.submit((tx) =>
        audited(tx, entry, () => rollBack(tx, name, revision, actor, { isForced: query.force })),
      );
    },
  );

  api.post(
    '/v1/services/:name/restart',
    { schema: { summary: "Replace a service's tasks, or begin a run of a job", params, response: { 200: Applied } } },
    ({ params, token }) => loop.submit((tx) => restartService(tx, params.name, token.name)),
  );

  api.post(
    '/v1/rebalance',
    { schema: { summary: 'Move tasks to even things out', body: RebalanceRequest, response: { 200: Applied } } },
    async ({ body, token }) => {
      await refreshInventoryFor(parts, (state) => [...state.services.values()]);
      return loop.submit((tx) => rebalance(tx, body.names, token.name));
    },
  );

  api.post(
    '/v1/rebalance/plan',
    { schema: { summary: 'Tell what a rebalance would move', body: RebalanceRequest, response: { 200: Plan } } },
    ({ body }) => loop.read((state, nowMs) => planRebalance(state, nowMs, body.names)),
  );

  api.get(
    '/v1/nodes/:name/drain-plan',
    { config: READ, schema: { summary: 'Tell what draining a node would move', params, response: { 200: Plan } } },
    ({ params }) => loop.read((state, nowMs) => planDrain(state, nowMs, params.name)),
  );
}
