import { addFloatingAddress, floatingAddressViews, removeFloatingAddress } from '../../core/network/floating.ts';
import { createNetwork, networkViews, removeNetwork } from '../../core/network/networks.ts';
import { networkWarnings } from '../../core/network/warnings.ts';
import { findServices } from '../../core/state/find.ts';
import { vetAddress } from '../../workers/floating-addresses.ts';
import type { ApiParts, Handlers } from '../context.ts';

export function networkRoutes({ loop, dispatcher }: Pick<ApiParts, 'loop' | 'dispatcher'>) {
  return {
    'GET /v1/addresses': () => loop.read(floatingAddressViews),

    'POST /v1/addresses': async ({ body: { address }, token }) => {
      const warnings = await vetAddress({ loop, dispatcher }, address);
      await loop.submit((tx) => addFloatingAddress(tx, address, token.name));
      return { address, warnings };
    },

    'DELETE /v1/addresses/:address': ({ params: { address }, token }) =>
      loop.submit((tx) => ({ address, warnings: removeFloatingAddress(tx, address, token.name) })),

    'GET /v1/networks': () => loop.read(networkViews),

    'POST /v1/networks': ({ body, token }) => loop.submit((tx) => createNetwork(tx, body, token.name)),

    'DELETE /v1/networks/:name': ({ params, token }) => loop.submit((tx) => removeNetwork(tx, params.name, token.name)),

    'GET /v1/network-warnings': ({ query: { of } }) =>
      loop.read((state) =>
        networkWarnings(state, of === undefined ? [...state.services.values()] : findServices(state, of)),
      ),
  } satisfies Partial<Handlers>;
}
