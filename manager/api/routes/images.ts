import type { IncomingMessage } from 'node:http';
import { z } from 'zod';
import { ImageAnswer, ImageId, ImageQuestion, RegistryLogin } from '../../../shared/model/image.ts';
import { Refusal } from '../../../shared/util/errors.ts';
import { loginForNode, namedImages, needsShipped } from '../../core/images/uses.ts';
import { ImageKeeper } from '../../workers/images/keeper.ts';
import { openLogin } from '../../workers/images/look-up.ts';
import { type Api, type ApiParts, NODE } from '../context.ts';

const params = z.object({ id: ImageId });
const Stored = z.object({ stored: z.boolean() });

export function imageRoutes(api: Api, parts: ApiParts): void {
  const { loop, vault, imageStore, lookUps } = parts;
  const keeper = new ImageKeeper(parts);
  api.addHook('onReady', async () => {
    await imageStore.open();
    keeper.start();
  });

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

  api.post(
    '/v1/images/look-up',
    {
      schema: {
        summary: "Ask registries whether they have a stack's images",
        body: ImageQuestion,
        response: { 200: z.array(ImageAnswer) },
      },
    },
    ({ body }) => lookUps.answer(body),
  );

  api.post(
    '/v1/images/:id/reserve',
    {
      schema: {
        summary: 'Tell whether the manager has an image, and keep it for the deploy that follows',
        params,
        response: { 200: Stored },
      },
    },
    async ({ params }) => ({ stored: await imageStore.reserve(params.id) }),
  );

  api.put(
    '/v1/images/:id',
    {
      schema: {
        summary: 'Send an image as `docker save` writes it, as application/octet-stream',
        params,
        response: { 200: Stored },
      },
    },
    async ({ params, raw, token }) => {
      await receive(params.id, raw);
      const message = `the image ${params.id} was sent`;
      await loop.submit((tx) => tx.audit({ type: 'image.sent', message, actor: token.name }));
      return { stored: true };
    },
  );

  api.get(
    '/v1/node/images/:id',
    { config: NODE, schema: { summary: "Fetch an image that one of the node's tasks needs", params } },
    async ({ params, node }, reply) => {
      if (!(await loop.read((state) => needsShipped(state, node, params.id))))
        throw new Refusal('forbidden', 'no task of this node needs that image');
      await keeper.copyFromNode(params.id);
      const file = await imageStore.read(params.id);
      return reply.type('application/x-tar').send(file.createReadStream());
    },
  );

  // Any node may have it from Compose, and none can pass off another image: the archive is checked against the id.
  api.put(
    '/v1/node/images/:id',
    {
      config: NODE,
      schema: { summary: 'Send an image that a service runs and the manager lacks', params, response: { 200: Stored } },
    },
    async ({ params, raw }) => {
      if (!(await loop.read((state) => namedImages(state).has(params.id))))
        throw new Refusal('forbidden', 'no service runs that image');
      if (imageStore.has(params.id)) raw.resume();
      else await receive(params.id, raw);
      void imageStore.sweep([params.id]);
      return { stored: true };
    },
  );

  api.get(
    '/v1/node/registry-login',
    {
      config: NODE,
      schema: {
        summary: "Fetch the login for an image that one of the node's tasks needs, if there is one",
        querystring: z.object({ image: z.string() }),
        response: { 200: z.object({ login: RegistryLogin.optional() }) },
      },
    },
    async ({ query, node }) => ({
      login: openLogin(vault, await loop.read((state) => loginForNode(state, node, query.image))),
    }),
  );
}
