import { z } from 'zod';
import {
  Applied,
  Explanation,
  ForceQuery,
  Plan,
  Progress,
  ScaleRequest,
  ServiceView,
  TaskView,
} from '../../../shared/api/schemas.ts';
import { StackSpec } from '../../../shared/model/spec.ts';
import { InputError } from '../../../shared/util/errors.ts';
import { deployStack, removeStack, scaleServices } from '../../core/commands/stacks.ts';
import { progressOf } from '../../core/views/progress.ts';
import { serviceViews } from '../../core/views/services.ts';
import { taskViews } from '../../core/views/tasks.ts';
import { explain } from '../../core/views/why.ts';
import { prepareStack } from '../../workers/deploy/preparation.ts';
import { refreshInventoryFor } from '../../workers/inventory/refresh.ts';
import { Planner } from '../../workers/plans/planner.ts';
import { audited } from '../audited.ts';
import { type Api, type ApiParts, READ } from '../context.ts';

const params = z.object({ name: z.string() });

export function stackRoutes(api: Api, parts: ApiParts): void {
  const { loop, guard } = parts;

  api.put(
    '/v1/stacks/:name',
    {
      schema: {
        summary: 'Deploy a stack',
        params,
        querystring: ForceQuery,
        body: StackSpec,
        response: { 200: Applied },
      },
    },
    async ({ body, params, query, raw }) => {
      if (body.name !== params.name) throw new InputError('the stack in the body is not the one in the path');
      const { stack, warnings, consent, record } = await prepareStack(parts, body);
      const applied = await loop.submit((tx) => {
        // Registries and nodes may have kept it waiting for longer than its token lasted.
        const about = { stack: stack.name, actor: guard.tokenOf(raw, 'admin').name };
        const { journal } = tx.state;
        return audited(tx, { type: 'stack.deployed', message: `${stack.name} was deployed again`, ...about }, () => {
          const mark = journal.length;
          record(tx);
          for (const change of journal.slice(mark)) {
            if (change.kind !== 'login' || !change.after) continue;
            const message = `the login of ${stack.name} to ${change.after.registry} was set`;
            tx.audit({ type: 'login.set', message, ...about });
          }
          return deployStack(tx, stack, about.actor, { ...consent, isForced: query.force });
        });
      });
      return { ...applied, warnings: [...warnings, ...applied.warnings] };
    },
  );

  // For admins only: whether a guess at an environment value changes anything would give the value away.
  const planner = new Planner(parts);
  api.post(
    '/v1/plan',
    { schema: { summary: 'Tell what deploying a stack would do', body: StackSpec, response: { 200: Plan } } },
    async ({ body }) => {
      const prepared = await prepareStack(parts, body);
      const plan = await planner.plan(prepared);
      return { ...plan, warnings: [...prepared.warnings, ...plan.warnings] };
    },
  );

  api.get(
    '/v1/services/:name/why',
    {
      config: READ,
      schema: { summary: 'Explain, node by node, where a service fits', params, response: { 200: Explanation } },
    },
    ({ params }) => loop.read((state) => explain(state, params.name)),
  );

  api.delete(
    '/v1/stacks/:name',
    { schema: { summary: 'Remove a stack. Its volumes stay', params, response: { 200: Applied } } },
    ({ params, token }) => loop.submit((tx) => removeStack(tx, params.name, token.name)),
  );

  api.post(
    '/v1/scale',
    {
      schema: {
        summary: 'Set replica counts',
        querystring: ForceQuery,
        body: ScaleRequest,
        response: { 200: Applied },
      },
    },
    async ({ body: { replicas }, query, token }) => {
      await refreshInventoryFor(parts, (state) =>
        Object.entries(replicas).map(([name, count]) => (count > 1 ? state.services.get(name) : undefined)),
      );
      return loop.submit((tx) => scaleServices(tx, replicas, token.name, { isForced: query.force }));
    },
  );

  api.get(
    '/v1/services',
    { config: READ, schema: { summary: 'List services', response: { 200: z.array(ServiceView) } } },
    () => loop.readPaced(serviceViews),
  );

  api.get(
    '/v1/tasks',
    {
      config: READ,
      schema: {
        summary: 'List tasks, of a stack or service, or on a node',
        querystring: z.object({
          of: z.string().optional(),
          node: z.string().optional(),
          all: z.stringbool().optional(),
        }),
        response: { 200: z.array(TaskView) },
      },
    },
    ({ query }) => loop.read((state) => taskViews(state, query)),
  );

  api.get(
    '/v1/progress',
    {
      config: READ,
      schema: {
        summary: 'Tell whether a stack, some services (comma-separated) or a drain has converged',
        querystring: z.object({
          stack: z.string().optional(),
          services: z.string().optional(),
          since: z.coerce.number().optional(),
          node: z.string().optional(),
        }),
        response: { 200: Progress },
      },
    },
    ({ query }) =>
      loop.readPaced((state, nowMs) => progressOf(state, nowMs, { ...query, services: query.services?.split(',') })),
  );
}
