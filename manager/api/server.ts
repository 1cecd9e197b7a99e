// The HTTPS API. To add a route, add a row to shared/api/routes.ts and its handler to a file in routes/.

import { once, setMaxListeners } from 'node:events';
import type { TlsOptions } from 'node:tls';
import Fastify, { type FastifyReply, type FastifyRequest } from 'fastify';
import { PAGE_FILES, PAGE_HEADERS } from '../../shared/api/dashboard.ts';
import { ROUTES, type Route, type RouteKey } from '../../shared/api/routes.ts';
import type { Log } from '../../shared/util/log.ts';
import { pageFile } from '../dashboard/page.ts';
import type { Api, ApiParts, Handlers, LineProducer } from './context.ts';
import { failureOf } from './errors.ts';
import { guardRequests } from './guard/hooks.ts';
import { LIMITS, routeLimits } from './guard/limits.ts';
import { clusterRoutes } from './routes/cluster.ts';
import { imageRoutes } from './routes/images.ts';
import { monitoringRoutes } from './routes/monitoring.ts';
import { networkRoutes } from './routes/networks.ts';
import { nodeRoutes } from './routes/nodes.ts';
import { programRoutes } from './routes/program.ts';
import { restoreRoutes } from './routes/restore.ts';
import { secretRoutes } from './routes/secrets.ts';
import { snapshotRoutes } from './routes/snapshots.ts';
import { stackRoutes } from './routes/stacks.ts';
import { tokenRoutes } from './routes/tokens.ts';
import { volumeRoutes } from './routes/volumes.ts';
import { fastifyRouteOf, ROUTE_KEYS, SCHEMA_OPTIONS } from './schemas.ts';

/** How often Node checks for requests whose headers are overdue. */
const HEADERS_CHECK_MS = 1000;
/** An empty line this often detects a client that has gone, and keeps proxies from closing a quiet stream. */
const KEEP_ALIVE_MS = 15_000;

/** This fails to compile if a row of the route table has no handler. */
function handlersOf(parts: ApiParts): Handlers {
  return {
    ...clusterRoutes(parts),
    ...restoreRoutes(parts),
    ...stackRoutes(parts),
    ...nodeRoutes(parts),
    ...tokenRoutes(parts),
    ...programRoutes(parts),
    ...secretRoutes(parts),
    ...imageRoutes(parts),
    ...volumeRoutes(parts),
    ...snapshotRoutes(parts),
    ...networkRoutes(parts),
    ...monitoringRoutes(parts),
  };
}

/** Answers with one JSON value a line, for as long as `produce` runs. */
async function streamLines(log: Log, reply: FastifyReply, produce: LineProducer<unknown>): Promise<void> {
  const { raw: response, request } = reply;
  const controller = new AbortController();
  const { signal } = controller;
  setMaxListeners(0, signal);
  reply.hijack();
  response.writeHead(200, { 'content-type': 'application/x-ndjson' }).flushHeaders();
  const { socket } = request.raw;
  const abort = (): void => controller.abort();
  response.setMaxListeners(0);
  socket.once('close', abort);
  if (socket.destroyed) abort();
  const keepAlive = setInterval(() => {
    if (!response.writableNeedDrain) response.write('\n');
  }, KEEP_ALIVE_MS);
  const write = async (values: unknown[]): Promise<void> => {
    if (!response.write(values.map((value) => `${JSON.stringify(value)}\n`).join('')))
      await once(response, 'drain', { signal });
  };
  try {
    await produce({ write, signal });
    response.end();
  } catch (error) {
    if (!signal.aborted) log.error({ err: error }, 'a stream failed');
    response.destroy();
  } finally {
    clearInterval(keepAlive);
    socket.off('close', abort);
    controller.abort();
  }
}

function addRoute(api: Api, log: Log, key: RouteKey, handlers: Handlers): void {
  const { access, whileRestoring, lines }: Route = ROUTES[key];
  const { bodyLimit, ...limits } = routeLimits(key);
  // Fastify parses each request with this row's schemas, which are what the handler's types were made from.
  const handle = handlers[key] as (request: FastifyRequest, reply: FastifyReply) => unknown;
  const stream = async (request: FastifyRequest, reply: FastifyReply): Promise<void> =>
    streamLines(log, reply, (await handle(request, reply)) as LineProducer<unknown>);
  api.route({
    ...fastifyRouteOf(key),
    bodyLimit,
    config: { access, whileRestoring, ...limits },
    handler: lines ? stream : handle,
  });
}

export function createApi(parts: ApiParts, tls: TlsOptions): Api {
  const { log } = parts;
  const api = Fastify({
    // No client shows a certificate. With no `ca`, Node would parse all its public roots.
    https: { ...tls, ca: [], minVersion: 'TLSv1.2', connectionsCheckingInterval: HEADERS_CHECK_MS },
    bodyLimit: LIMITS.bodyBytes,
    connectionTimeout: LIMITS.silenceMs,
    forceCloseConnections: true,
    // A move names a folder by its path.
    routerOptions: { maxParamLength: 4096 },
    ...SCHEMA_OPTIONS,
  });
  api.server.headersTimeout = LIMITS.headersMs;

  guardRequests(api, parts);
  api.setErrorHandler((error, request, reply) => {
    const { status, ...body } = failureOf(error);
    if (status === 500) log.error({ err: error, route: request.routeOptions.url }, 'a request failed');
    // The rest of a body that a route has given up on is never read, and the next request would wait behind it.
    if (request.raw.destroyed && !request.raw.complete) reply.header('connection', 'close');
    return reply.status(status).send(body);
  });

  const handlers = handlersOf(parts);
  for (const key of ROUTE_KEYS) addRoute(api, log, key, handlers);
  for (const [path, { name, type }] of Object.entries(PAGE_FILES)) {
    api.get(path, { config: { access: 'anyone' } }, async (_request, reply) => {
      const content = await pageFile(name);
      return reply.headers(PAGE_HEADERS).type(type).send(content);
    });
  }
  return api;
}
