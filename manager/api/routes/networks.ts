import { createNetwork, networkViews, removeNetwork } from '../../core/network/networks.ts';
import { networkWarnings } from '../../core/network/warnings.ts';
import { findServices } from '../../core/state/find.ts';
import type { ApiParts, Handlers } from '../context.ts';

export function networkRoutes({ loop }: Pick<ApiParts, 'loop'>) {
  return {
    'GET /v1/networks': () => loop.read(networkViews),

    'POST /v1/networks': ({ body, token }) => loop.submit((tx) => createNetwork(tx, body, token.name)),

    'DELETE /v1/networks/:name': ({ params, token }) => loop.submit((tx) => removeNetwork(tx, params.name, token.name)),

    'GET /v1/network-warnings': ({ query: { of } }) =>
      loop.read((state) =>
        networkWarnings(state, of === undefined ? [...state.services.values()] : findServices(state, of)),
      ),
  } satisfies Partial<Handlers>;
}
