// Registry look-ups and logins, and the images that are shipped through the manager.
import type { IncomingMessage } from 'node:http';
import { Refusal } from '../../../shared/util/errors.ts';
import { loginForNode, namedImages, needsShipped } from '../../core/images/uses.ts';
import { openLogin } from '../../workers/images/look-up.ts';
import type { ApiParts, Handlers } from '../context.ts';

type Parts = Pick<ApiParts, 'loop' | 'vault' | 'imageStore' | 'registries' | 'pinner'>;

export function imageRoutes({ loop, vault, imageStore, registries, pinner }: Parts) {
  async function receive(id: string, raw: IncomingMessage): Promise<void> {
    try {
      // Destroying the request would take the answer with it, and the sender would never learn the cause.
      await imageStore.store(id, raw.iterator({ destroyOnReturn: false }));
    } catch (error) {
      throw raw.errored ? new Refusal('unavailable', 'the upload was cut off') : error;
    } finally {
      raw.resume();
    }
  }

  return {
    'POST /v1/images/look-up': ({ body }) => registries.answer(body),

    'POST /v1/images/:id/reserve': async ({ params }) => ({ stored: await imageStore.reserve(params.id) }),

    'PUT /v1/images/:id': async ({ params, raw, token }) => {
      await receive(params.id, raw);
      const message = `the image ${params.id} was sent`;
      await loop.submit((tx) => tx.audit({ type: 'image.sent', message, actor: token.name }));
      return { stored: true };
    },

    'GET /v1/node/images/:id': async ({ params, node }, reply) => {
      if (!(await loop.read((state) => needsShipped(state, node, params.id))))
        throw new Refusal('forbidden', 'no task of this node needs that image');
      await pinner.copyFromNode(params.id);
      const file = await imageStore.read(params.id);
      return reply.type('application/x-tar').send(file.createReadStream());
    },

    // Any node may send the image, since any may have it from Compose. None can pass off another image as this one,
    // because the archive is checked against the id.
    'PUT /v1/node/images/:id': async ({ params, raw }) => {
      if (!(await loop.read((state) => namedImages(state).has(params.id))))
        throw new Refusal('forbidden', 'no service runs that image');
      if (imageStore.has(params.id)) raw.resume();
      else await receive(params.id, raw);
      void imageStore.sweep([params.id]);
      return { stored: true };
    },

    'GET /v1/node/registry-login': async ({ query, node }) => ({
      login: openLogin(vault, await loop.read((state) => loginForNode(state, node, query.image))),
    }),
  } satisfies Partial<Handlers>;
}
