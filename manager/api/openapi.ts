import swagger from '@fastify/swagger';
import Fastify, { type FastifyServerOptions, type RouteOptions } from 'fastify';
import { jsonSchemaTransform } from 'fastify-type-provider-zod';
import { VERSION } from '../../shared/util/version.ts';

export type DescribedRoute = Pick<RouteOptions, 'method' | 'url' | 'schema'>;

/** The plugin has to see routes being added. They are added again to a server that never listens. */
export async function describeRoutes(routes: DescribedRoute[], options: FastifyServerOptions): Promise<object> {
  const copy = Fastify(options);
  await copy.register(swagger, {
    openapi: {
      openapi: '3.1.0',
      info: { title: 'Berth', version: VERSION },
      components: { securitySchemes: { token: { type: 'http', scheme: 'bearer' } } },
      security: [{ token: [] }],
    },
    transform: jsonSchemaTransform,
  });
  for (const { method, url, schema } of routes) copy.route({ method, url, schema, handler: () => undefined });
  await copy.ready();
  return copy.swagger();
}
