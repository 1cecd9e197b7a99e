import { z } from 'zod';
import { NetworkRequest, NetworkView } from '../../../shared/model/network.ts';
import { createNetwork, networkViews, removeNetwork } from '../../core/network/networks.ts';
import { networkWarnings } from '../../core/network/warnings.ts';
import { findServices } from '../../core/state/find.ts';
import { type Api, type ApiParts, READ } from '../context.ts';

export function networkRoutes(api: Api, { loop }: ApiParts): void {
  const response = { 200: NetworkView };

  api.get(
    '/v1/networks',
    { config: READ, schema: { summary: 'List cluster networks', response: { 200: z.array(NetworkView) } } },
    () => loop.read(networkViews),
  );

  api.post(
    '/v1/networks',
    { schema: { summary: 'Make a network for stacks to share', body: NetworkRequest, response } },
    ({ body, token }) => loop.submit((tx) => createNetwork(tx, body, token.name)),
  );

  api.delete(
    '/v1/networks/:name',
    { schema: { summary: 'Remove a network that is not in use', params: z.object({ name: z.string() }), response } },
    ({ params, token }) => loop.submit((tx) => removeNetwork(tx, params.name, token.name)),
  );

  api.get(
    '/v1/network-warnings',
    {
      config: READ,
      schema: {
        summary: 'Say where the services of a stack, one service or all are cut off, or lack a port',
        querystring: z.object({ of: z.string().optional() }),
        response: { 200: z.array(z.string()) },
      },
    },
    ({ query: { of } }) =>
      loop.read((state) =>
        networkWarnings(state, of === undefined ? [...state.services.values()] : findServices(state, of)),
      ),
  );
}
