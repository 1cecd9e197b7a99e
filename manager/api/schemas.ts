// Turns a row of the route table into Fastify's terms, and checks requests against it.
import type { FastifySchema, FastifyServerOptions, RouteOptions } from 'fastify';
import type { validatorCompiler } from 'fastify-type-provider-zod';
import type { z } from 'zod';
import { ROUTES, type Route, type RouteKey } from '../../shared/api/routes.ts';
import { JOIN_PATH } from '../../shared/protocol/messages.ts';
import { InputError, parseToFirstFault } from '../../shared/util/errors.ts';
import { VERSION } from '../../shared/util/version.ts';

export const ROUTE_KEYS = Object.keys(ROUTES) as RouteKey[];

export function fastifyRouteOf(key: RouteKey): Pick<RouteOptions, 'method' | 'url' | 'schema'> {
  const { summary, access, params, query, body, answer, lines, produces }: Route = ROUTES[key];
  const [method = '', url = ''] = key.split(' ');
  const schema: FastifySchema = { summary };
  // Fastify warns of a part that is named and has no schema.
  if (params) schema.params = params;
  if (query) schema.querystring = query;
  if (body) schema.body = body;
  if (answer) schema.response = key === 'GET /health' ? { 200: answer, 503: answer } : { 200: answer };
  if (lines) Object.assign(schema, { response: { 200: lines }, produces: ['application/x-ndjson'] });
  if (produces) schema.produces = [produces];
  if (access === 'anyone') schema.security = [];
  return { method, url, schema };
}

/** The path of the first key that parsing dropped, which is a field that this release doesn't know. */
function droppedKey(sent: unknown, parsed: unknown): string | undefined {
  if (typeof sent !== 'object' || sent === null || typeof parsed !== 'object' || parsed === null) return undefined;
  for (const [key, value] of Object.entries(sent)) {
    if (!Object.hasOwn(parsed, key)) return `/${key}`;
    const deeper = droppedKey(value, (parsed as Record<string, unknown>)[key]);
    if (deeper) return `/${key}${deeper}`;
  }
  return undefined;
}

/**
 * An unknown field in a body is refused, or a newer CLI's setting would be dropped without a word. A joining agent's
 * unknown fields are skipped, as everywhere in the agents' protocol.
 */
const compileValidator: typeof validatorCompiler = (route) => {
  const isStrict = route.httpPart === 'body' && route.url !== JOIN_PATH;
  return (sent: unknown) => {
    const { data: value, error } = parseToFirstFault(route.schema as z.ZodType, sent);
    const [issue] = error?.issues ?? [];
    if (issue && issue.code !== 'unrecognized_keys')
      return { error: new InputError(`/${issue.path.join('/').slice(0, 200)}: ${issue.message.slice(0, 400)}`) };
    const path = issue ? `/${[...issue.path, issue.keys[0]].join('/')}` : isStrict && droppedKey(sent, value);
    if (!path) return { value };
    return { error: new InputError(`${path.slice(0, 200)}: this manager (${VERSION}) has no such field`) };
  };
};

/** Unless it is given compilers as it is made, Fastify loads its own two, which Berth doesn't use. */
export const SCHEMA_OPTIONS = {
  exposeHeadRoutes: false,
  schemaController: {
    compilersFactory: {
      buildValidator: () => compileValidator,
      // Answers aren't checked at run time: `Handlers` has the compiler check them.
      buildSerializer: () => () => (answer: unknown) => JSON.stringify(answer),
    },
  },
} as unknown as Pick<FastifyServerOptions, 'exposeHeadRoutes' | 'schemaController'>;
