// Registry look-ups and logins, and the images that are shipped through the manager.
import type { IncomingMessage } from 'node:http';
import { Refusal } from '../../../shared/util/errors.ts';
import { loginFor, needsShipped, specsOn } from '../../core/images/supply.ts';
import { namedImages } from '../../core/images/uses.ts';
import type { Node, Spec } from '../../core/state/records.ts';
import type { State } from '../../core/state/state.ts';
import { openLogin } from '../../workers/images/look-up.ts';
import type { ApiParts, Handlers } from '../context.ts';

type Parts = Pick<ApiParts, 'loop' | 'vault' | 'imageStore' | 'registries' | 'pinner' | 'prePuller'>;

export function imageRoutes({ loop, vault, imageStore, registries, pinner, prePuller }: Parts) {
  async function receive(raw: IncomingMessage, store: (bytes: AsyncIterable<Buffer>) => Promise<void>): Promise<void> {
    try {
      // Destroying the request would take the answer with it, and the sender would never learn the cause.
      await store(raw.iterator({ destroyOnReturn: false }));
    } catch (error) {
      throw raw.errored ? new Refusal('unavailable', 'the upload was cut off') : error;
    } finally {
      raw.resume();
    }
  }

  /** Refuses a node that has no use for the image. An image that the store lacks is first copied from another node. */
  async function supply(node: Node, id: string): Promise<void> {
    if (!(await loop.read((state) => needsShipped(specsOf(state, node), id))))
      throw new Refusal('forbidden', 'no task of this node needs that image');
    await pinner.copyFromNode(id);
  }

  const specsOf = (state: State, node: Node): Spec[] => [...specsOn(state, node), ...prePuller.specsFor(node.id)];

  return {
    'POST /v1/images/look-up': ({ body }) => registries.answer(body),

    'POST /v1/images/:id/reserve': async ({ params }) => ({ stored: await imageStore.reserve(params.id) }),

    'POST /v1/layers/:digest/reserve': async ({ params }) => ({ stored: await imageStore.reserveLayer(params.digest) }),

    'PUT /v1/layers/:digest': async ({ params, raw }) => {
      await receive(raw, (bytes) => imageStore.storeLayer(params.digest, bytes));
      return { stored: true };
    },

    'PUT /v1/images/:id': async ({ params, raw, token }) => {
      await receive(raw, (bytes) => imageStore.store(params.id, bytes));
      const message = `the image ${params.id} was sent`;
      await loop.submit((tx) => tx.audit({ type: 'image.sent', message, actor: token.name }));
      return { stored: true };
    },

    'GET /v1/node/images/:id': async ({ params, query, node }, reply) => {
      await supply(node, params.id);
      return reply.type('application/x-tar').send(await imageStore.read(params.id, query.skip));
    },

    'GET /v1/node/images/:id/layers': async ({ params, node }) => {
      await supply(node, params.id);
      return { diffIds: await imageStore.diffIds(params.id) };
    },

    // Any node may send the image, since any may have it from Compose. None can pass off another image as this one,
    // because the archive is checked against the id.
    'PUT /v1/node/images/:id': async ({ params, raw }) => {
      if (!(await loop.read((state) => namedImages(state).has(params.id))))
        throw new Refusal('forbidden', 'no service runs that image');
      if (imageStore.has(params.id)) raw.resume();
      else await receive(raw, (bytes) => imageStore.store(params.id, bytes));
      void imageStore.sweep([params.id]);
      return { stored: true };
    },

    'GET /v1/node/registry-login': async ({ query, node }) => ({
      login: openLogin(vault, await loop.read((state) => loginFor(state, specsOf(state, node), query.image))),
    }),
  } satisfies Partial<Handlers>;
}
