// HTTP requests to registries, with limits on time, size and redirects. This uses node:http because `fetch` can't be
// given a proxy or certificates for one host.

import { request as httpRequest, type IncomingHttpHeaders, type IncomingMessage } from 'node:http';
import { request as httpsRequest } from 'node:https';
import { systemClock } from '../../../shared/util/clock.ts';
import { messageOf } from '../../../shared/util/errors.ts';
import { formatBytes, formatDuration } from '../../../shared/util/quantity.ts';
import { readAtMost } from '../../../shared/util/streams.ts';
import { withDeadline } from '../../../shared/util/wait.ts';
import type { Route } from './connections.ts';

/** The largest manifest that registries themselves accept. */
const MAX_BODY_BYTES = 4 * 1024 * 1024;
/** The limit for one request. A look-up has a longer one, so a slow registry gets more time than a silent one. */
const ANSWER_TIMEOUT_MS = 5000;
const MAX_REDIRECTS = 5;
const REDIRECTS = [301, 302, 303, 307, 308];

const CAUSES: Record<string, string> = {
  ECONNREFUSED: 'connection refused',
  ECONNRESET: 'the connection was cut',
  ENOTFOUND: 'no such host',
  EAI_AGAIN: 'its name does not resolve',
  ENETUNREACH: 'no route to it',
  EHOSTUNREACH: 'no route to it',
  ETIMEDOUT: 'the connection timed out',
  EPROTO: 'it does not speak TLS',
};

export interface Transport {
  routeTo(url: URL): Promise<Route>;
  signal: AbortSignal;
  /** The limit for one request. Left out: what suits a registry. */
  timeoutMs?: number;
}

export interface Request {
  method: 'GET' | 'HEAD' | 'POST';
  headers?: Record<string, string>;
  body?: string;
}

export interface Answer {
  /** The URL that answered, after redirects. */
  url: URL;
  status: number;
  headers: IncomingHttpHeaders;
  body: Buffer;
}

/** The connection failed, as opposed to the registry answering with an error. */
export class NoAnswer extends Error {}

function proxyRefusal(status: number | undefined): Error {
  return new Error(
    status === 407
      ? "it wants a login; put the right one in the manager's HTTPS_PROXY and HTTP_PROXY"
      : `it answered with status ${status}`,
  );
}

function send(
  url: URL,
  { method, headers, body }: Request,
  route: Route,
  signal: AbortSignal,
): Promise<IncomingMessage> {
  const { agent, proxy, isInsecure, secureContext } = route;
  const options = { method, headers, signal, agent, secureContext, rejectUnauthorized: !isInsecure };
  return new Promise((resolve, reject) => {
    (url.protocol === 'https:' ? httpsRequest : httpRequest)(url, options)
      // The proxy agent would pass a refused tunnel on as if it were the registry's own answer.
      .on('proxyConnect', ({ statusCode = 200 }: { statusCode?: number }) => {
        if (statusCode !== 200) reject(proxyRefusal(statusCode));
      })
      .on('response', (response) => {
        if (!proxy || response.statusCode !== 407) return resolve(response);
        reject(proxyRefusal(407));
        response.destroy();
      })
      .on('error', reject)
      .end(body);
  });
}

/** Makes one request, and follows no redirect. */
export async function askOnce(url: URL, request: Request, transport: Transport): Promise<Answer> {
  const isTls = url.protocol === 'https:';
  if (!isTls && url.protocol !== 'http:') throw new Error('the registry points to an address that is not HTTP');
  const { timeoutMs = ANSWER_TIMEOUT_MS } = transport;
  const limit = formatDuration(timeoutMs);
  const unresolved = new Error(`the name ${url.hostname} did not resolve within ${limit}`);
  const route = await withDeadline(systemClock, timeoutMs, () => transport.routeTo(url), unresolved);
  if (!isTls && !route.isInsecure)
    throw new Error(`${url.host} is plain HTTP, and no engine lists it in insecure-registries`);
  transport.signal.throwIfAborted();
  const target = route.proxy ? `${url.host} through the proxy ${route.proxy.host}` : url.host;
  const exchange = async (ended: AbortSignal): Promise<Answer> => {
    try {
      const response = await send(url, request, route, AbortSignal.any([transport.signal, ended]));
      const body = await readAtMost(response, MAX_BODY_BYTES);
      if (body) return { url, status: response.statusCode ?? 0, headers: response.headers, body };
    } catch (error) {
      const cause = CAUSES[(error as NodeJS.ErrnoException).code ?? ''] ?? messageOf(error).trim();
      throw new NoAnswer(`can't reach ${target}: ${cause}`);
    }
    throw new Error(`the answer of ${url.host} is larger than the limit of ${formatBytes(MAX_BODY_BYTES)}`);
  };
  return withDeadline(systemClock, timeoutMs, exchange, new Error(`${target} did not answer within ${limit}`));
}

/**
 * Makes a request, and follows redirects. `authorizations` is by origin, so that a redirect never carries a credential
 * to another host.
 */
export async function ask(
  first: URL,
  request: Request,
  transport: Transport,
  authorizations: ReadonlyMap<string, string> = new Map(),
): Promise<Answer> {
  let url = first;
  for (let redirects = 0; redirects <= MAX_REDIRECTS; redirects++) {
    const authorization = authorizations.get(url.origin);
    const headers = { ...request.headers, ...(authorization && { authorization }) };
    const answer = await askOnce(url, { ...request, headers }, transport);
    const { location } = answer.headers;
    if (!REDIRECTS.includes(answer.status) || !location || !URL.canParse(location, url.href)) return answer;
    url = new URL(location, url);
  }
  throw new Error(`${first.host} redirects more than ${MAX_REDIRECTS} times`);
}
