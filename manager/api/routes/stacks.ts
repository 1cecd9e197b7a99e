import { z } from 'zod';
import { Applied, Progress, ScaleRequest, ServiceView, TaskView } from '../../../shared/api.ts';
import { InputError } from '../../../shared/errors.ts';
import { StackSpec } from '../../../shared/model/spec.ts';
import { deployStack, removeStack, scaleServices } from '../../commands/stacks.ts';
import { progressOf } from '../../views/progress.ts';
import { serviceViews } from '../../views/services.ts';
import { taskViews } from '../../views/tasks.ts';
import { type Api, type ApiParts, READ } from '../context.ts';

const params = z.object({ name: z.string() });

export function stackRoutes(api: Api, { loop }: ApiParts): void {
  api.put(
    '/v1/stacks/:name',
    { schema: { summary: 'Deploy a stack', params, body: StackSpec, response: { 200: Applied } } },
    ({ body, params, token }) => {
      if (body.name !== params.name) throw new InputError('the stack in the body is not the one in the path');
      return loop.submit((turn) => deployStack(turn, body, token.name));
    },
  );

  api.delete(
    '/v1/stacks/:name',
    { schema: { summary: 'Remove a stack. Its volumes stay', params, response: { 200: Applied } } },
    ({ params, token }) => loop.submit((turn) => removeStack(turn, params.name, token.name)),
  );

  api.post(
    '/v1/scale',
    { schema: { summary: 'Set replica counts', body: ScaleRequest, response: { 200: Applied } } },
    ({ body, token }) => loop.submit((turn) => scaleServices(turn, body.replicas, token.name)),
  );

  api.get(
    '/v1/services',
    { config: READ, schema: { summary: 'List services', response: { 200: z.array(ServiceView) } } },
    () => loop.read(serviceViews),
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
          node: z.string().optional(),
        }),
        response: { 200: Progress },
      },
    },
    ({ query }) =>
      loop.read((state, nowMs) => progressOf(state, nowMs, { ...query, services: query.services?.split(',') })),
  );
}
