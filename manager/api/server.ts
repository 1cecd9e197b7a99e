import swagger from '@fastify/swagger';
import Fastify from 'fastify';
import { jsonSchemaTransform, validatorCompiler, type ZodTypeProvider } from 'fastify-type-provider-zod';
import { InputError, Refusal } from '../../shared/errors.ts';
import { JOIN_PATH } from '../../shared/protocol.ts';
import { VERSION } from '../../shared/version.ts';
import { UNCONFIRMED } from '../commands/cluster.ts';
import { authorize, authorizeNode, bearerOf } from './auth.ts';
import type { Api, ApiParts } from './context.ts';
import { droppedKey, failureOf } from './errors.ts';
import { backupRoutes } from './routes/backup.ts';
import { clusterRoutes } from './routes/cluster.ts';
import { doctorRoutes } from './routes/doctor.ts';
import { fileRoutes } from './routes/files.ts';
import { imageRoutes } from './routes/images.ts';
import { logRoutes } from './routes/logs.ts';
import { managerRoutes } from './routes/managers.ts';
import { networkRoutes } from './routes/networks.ts';
import { nodeRoutes } from './routes/nodes.ts';
import { releaseRoutes } from './routes/releases.ts';
import { stackRoutes } from './routes/stacks.ts';
import { tokenRoutes } from './routes/tokens.ts';
import { volumeRoutes } from './routes/volumes.ts';

export const MAX_BODY_BYTES = 8 * 1024 * 1024;
const SILENCE_TIMEOUT_MS = 300_000;
const HANDSHAKE_TIMEOUT_MS = 15_000;

const ROUTES = [
  clusterRoutes,
  stackRoutes,
  releaseRoutes,
  nodeRoutes,
  managerRoutes,
  backupRoutes,
  tokenRoutes,
  logRoutes,
  fileRoutes,
  imageRoutes,
  volumeRoutes,
  networkRoutes,
  doctorRoutes,
];

/** A newer CLI's field must be refused rather than dropped. Only an agent's are skipped, as everywhere in its protocol. */
const compileValidator: typeof validatorCompiler = (route) => {
  const validate = validatorCompiler(route);
  if (route.httpPart !== 'body' || route.url === JOIN_PATH) return validate;
  return (body: unknown) => {
    const result = validate(body) as { value?: unknown };
    const path = droppedKey(body, result.value);
    if (!path) return result;
    return { error: new InputError(`${path.slice(0, 200)}: this manager (${VERSION}) has no such field`) };
  };
};

export async function createApi(parts: ApiParts, tls: { key: string; cert: string }): Promise<Api> {
  const { state, peers, clock, log } = parts;
  const api = Fastify({
    https: { ...tls, minVersion: 'TLSv1.2', handshakeTimeout: HANDSHAKE_TIMEOUT_MS },
    bodyLimit: MAX_BODY_BYTES,
    // On silence and not on the whole request, since an image or a volume can take hours to send.
    connectionTimeout: SILENCE_TIMEOUT_MS,
    forceCloseConnections: true,
    exposeHeadRoutes: false,
  }).withTypeProvider<ZodTypeProvider>();
  api.setValidatorCompiler(compileValidator);
  // The compiler has checked the answers against their schemas already.
  api.setSerializerCompiler(() => (answer) => JSON.stringify(answer));

  // Before the body is read, and for paths that don't exist too.
  api.decorateRequest('token');
  api.decorateRequest('node');
  api.addHook('onRequest', async (request) => {
    const access = request.is404 ? 'read' : (request.routeOptions.config.access ?? 'admin');
    const secret = bearerOf(request.headers);
    if (access === 'node') request.node = authorizeNode(state, secret);
    else request.token = authorize(state, peers.localTokens, secret, access, clock.nowMs());
    if (state.cluster.restored && request.method !== 'GET' && !request.routeOptions.config.whileRestoring)
      throw new Refusal('conflict', UNCONFIRMED);
  });
  // A route that takes bytes reads them from `request.raw`, at its own pace and under its own limit.
  api.addContentTypeParser('application/octet-stream', (_request, _bytes, done) => done(null));
  api.setNotFoundHandler(async () => {
    throw new Refusal('not-found', `this manager (${VERSION}) has no such route`);
  });
  api.setErrorHandler((error, request, reply) => {
    const { status, ...body } = failureOf(error);
    if (status === 500) log.error({ err: error, route: request.routeOptions.url }, 'a request failed');
    return reply.status(status).send(body);
  });

  await api.register(swagger, {
    openapi: {
      openapi: '3.1.0',
      info: { title: 'Berth', version: VERSION },
      components: { securitySchemes: { token: { type: 'http', scheme: 'bearer' } } },
      security: [{ token: [] }],
    },
    transform: jsonSchemaTransform,
  });
  for (const routes of ROUTES) routes(api, parts);
  return api;
}
