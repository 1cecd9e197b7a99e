import { request as httpRequest, type IncomingHttpHeaders, type IncomingMessage } from 'node:http';
import { request as httpsRequest } from 'node:https';
import { messageOf } from '../../../shared/util/errors.ts';
import { formatBytes, formatDuration } from '../../../shared/util/quantity.ts';
import { readAtMost } from '../../../shared/util/streams.ts';
import type { Route } from './connections.ts';
import { within } from './deadline.ts';

/** What registries themselves take as a manifest at most. */
const MAX_BODY_BYTES = 4 * 1024 * 1024;
/** For each request. A registry that is slow goes on for longer than one that is silent. */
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
}

export interface Request {
  method: 'GET' | 'HEAD' | 'POST';
  headers?: Record<string, string>;
  body?: string;
}

export interface Answer {
  /** After redirects. */
  url: URL;
  status: number;
  headers: IncomingHttpHeaders;
  body: Buffer;
}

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
      // The agent would pass a refused tunnel on as the registry's own answer.
      .on('proxyConnect', ({ statusCode = 200 }: { statusCode?: number }) => {
        if (statusCode !== 200) reject(proxyRefusal(statusCode));
      })
      .on('response', (response) =>
        proxy && response.statusCode === 407 ? reject(proxyRefusal(407)) : resolve(response),
      )
      .on('error', reject)
      .end(body);
  });
}

/** Follows no redirect. Not `fetch`: that can't be given a proxy or certificates for one host. */
export async function askOnce(url: URL, request: Request, transport: Transport): Promise<Answer> {
  const isTls = url.protocol === 'https:';
  if (!isTls && url.protocol !== 'http:') throw new Error('the registry points to an address that is not HTTP');
  const limit = formatDuration(ANSWER_TIMEOUT_MS);
  const route = await within(ANSWER_TIMEOUT_MS, `the name ${url.hostname} did not resolve within ${limit}`, () =>
    transport.routeTo(url),
  );
  if (!isTls && !route.isInsecure)
    throw new Error(`${url.host} is plain HTTP, and no engine lists it in insecure-registries`);
  transport.signal.throwIfAborted();
  const target = route.proxy ? `${url.host} through the proxy ${route.proxy.host}` : url.host;
  return within(ANSWER_TIMEOUT_MS, `${target} did not answer within ${limit}`, async (ended) => {
    try {
      const response = await send(url, request, route, AbortSignal.any([transport.signal, ended]));
      const body = await readAtMost(response, MAX_BODY_BYTES);
      if (body) return { url, status: response.statusCode ?? 0, headers: response.headers, body };
    } catch (error) {
      const cause = CAUSES[(error as NodeJS.ErrnoException).code ?? ''] ?? messageOf(error).trim();
      throw new NoAnswer(`can't reach ${target}: ${cause}`);
    }
    throw new Error(`the answer of ${url.host} is larger than the limit of ${formatBytes(MAX_BODY_BYTES)}`);
  });
}

/** Follows redirects. `authorizations` are by origin, and each goes only to its own. */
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
