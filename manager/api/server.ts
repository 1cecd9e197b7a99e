import type { TlsOptions } from 'node:tls';
import Fastify, { type FastifyServerOptions } from 'fastify';
import type { validatorCompiler, ZodTypeProvider } from 'fastify-type-provider-zod';
import type { z } from 'zod';
import { JOIN_PATH } from '../../shared/protocol/messages.ts';
import { InputError } from '../../shared/util/errors.ts';
import { parseToFirstFault } from '../../shared/util/first-fault.ts';
import { VERSION } from '../../shared/util/version.ts';
import type { Api, ApiParts } from './context.ts';
import { droppedKey, failureOf } from './errors.ts';
import { guardRequests } from './guard/hooks.ts';
import { LIMITS } from './guard/limits.ts';
import type { DescribedRoute } from './openapi.ts';
import { backupRoutes } from './routes/backup.ts';
import { clusterRoutes } from './routes/cluster.ts';
import { dashboardRoutes } from './routes/dashboard.ts';
import { doctorRoutes } from './routes/doctor.ts';
import { imageRoutes } from './routes/images.ts';
import { logRoutes } from './routes/logs.ts';
import { managerRoutes } from './routes/managers.ts';
import { monitoringRoutes } from './routes/monitoring.ts';
import { networkRoutes } from './routes/networks.ts';
import { nodeRoutes } from './routes/nodes.ts';
import { releaseRoutes } from './routes/releases.ts';
import { fileRoutes } from './routes/secrets.ts';
import { stackRoutes } from './routes/stacks.ts';
import { tokenRoutes } from './routes/tokens.ts';
import { volumeRoutes } from './routes/volumes.ts';

declare module 'fastify' {
  interface FastifyInstance {
    /** The OpenAPI document. It is made, and its libraries are loaded, when it is first asked for. */
    describe(): Promise<object>;
  }
}

/** How often Node looks for headers that are overdue. */
const HEADERS_CHECK_MS = 1000;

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
  monitoringRoutes,
  dashboardRoutes,
];

/** A newer CLI's field must be refused rather than dropped. Only an agent's are skipped, as everywhere in its protocol. */
const compileValidator: typeof validatorCompiler = (route) => {
  const isStrict = route.httpPart === 'body' && route.url !== JOIN_PATH;
  return (sent: unknown) => {
    const { data: value, error } = parseToFirstFault(route.schema as z.ZodType, sent);
    const [issue] = error?.issues ?? [];
    if (issue)
      return { error: new InputError(`/${issue.path.join('/').slice(0, 200)}: ${issue.message.slice(0, 400)}`) };
    const path = isStrict && droppedKey(sent, value);
    if (!path) return { value };
    return { error: new InputError(`${path.slice(0, 200)}: this manager (${VERSION}) has no such field`) };
  };
};

/** Fastify loads its own two compilers unless it is given others here. */
const OPTIONS = {
  exposeHeadRoutes: false,
  schemaController: {
    compilersFactory: {
      buildValidator: () => compileValidator,
      // TypeScript has checked the answers against their schemas already.
      buildSerializer: () => () => (answer: unknown) => JSON.stringify(answer),
    },
  },
} as unknown as Pick<FastifyServerOptions, 'exposeHeadRoutes' | 'schemaController'>;

export async function createApi(parts: ApiParts, tls: TlsOptions): Promise<Api> {
  const { log } = parts;
  const api = Fastify({
    // No client shows a certificate. With no `ca`, Node would parse all its public roots.
    https: { ...tls, ca: [], minVersion: 'TLSv1.2', connectionsCheckingInterval: HEADERS_CHECK_MS },
    bodyLimit: LIMITS.bodyBytes,
    connectionTimeout: LIMITS.silenceMs,
    forceCloseConnections: true,
    ...OPTIONS,
  }).withTypeProvider<ZodTypeProvider>();
  api.server.headersTimeout = LIMITS.headersMs;

  guardRequests(api, parts);
  api.setErrorHandler((error, request, reply) => {
    const { status, ...body } = failureOf(error);
    if (status === 500) log.error({ err: error, route: request.routeOptions.url }, 'a request failed');
    // The rest of a body that a route has given up on is never read, and the next request would wait behind it.
    if (request.raw.destroyed && !request.raw.complete) reply.header('connection', 'close');
    return reply.status(status).send(body);
  });

  const added: DescribedRoute[] = [];
  let description: Promise<object> | undefined;
  api.addHook('onRoute', (route) => void added.push(route));
  api.decorate('describe', () => {
    description ??= import('./openapi.ts').then(({ describeRoutes }) => describeRoutes(added, OPTIONS));
    return description;
  });
  for (const routes of ROUTES) routes(api, parts);
  return api;
}
