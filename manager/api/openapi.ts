import swagger from '@fastify/swagger';
import Fastify from 'fastify';
import { jsonSchemaTransform } from 'fastify-type-provider-zod';
import { VERSION } from '../../shared/util/version.ts';
import { fastifyRouteOf, ROUTE_KEYS, SCHEMA_OPTIONS } from './schemas.ts';

/** The OpenAPI document. The plugin has to see routes being added, so they are added to a server that never listens. */
export async function describeRoutes(): Promise<object> {
  const server = Fastify(SCHEMA_OPTIONS);
  await server.register(swagger, {
    openapi: {
      openapi: '3.1.0',
      info: { title: 'Berth', version: VERSION },
      components: { securitySchemes: { token: { type: 'http', scheme: 'bearer' } } },
      security: [{ token: [] }],
    },
    transform: jsonSchemaTransform,
  });
  for (const key of ROUTE_KEYS) server.route({ ...fastifyRouteOf(key), handler: () => undefined });
  await server.ready();
  return server.swagger();
}
