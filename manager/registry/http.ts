import { request as httpRequest, type IncomingHttpHeaders, type IncomingMessage } from 'node:http';
import { request as httpsRequest } from 'node:https';
import { messageOf } from '../../shared/errors.ts';
import { formatBytes } from '../../shared/quantity.ts';
import { readAtMost } from '../../shared/streams.ts';
import type { MayBeInsecure } from './trust.ts';

/** What registries themselves take as a manifest at most. */
const MAX_BODY_BYTES = 4 * 1024 * 1024;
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
  mayBeInsecure: MayBeInsecure;
  signal: AbortSignal;
}

export interface Answer {
  /** After redirects. */
  url: URL;
  status: number;
  headers: IncomingHttpHeaders;
  body: Buffer;
}

export class NoAnswer extends Error {}

/** Follows no redirect. With a `form` it is a POST. Not `fetch`: that can't be told to skip verification for one host. */
export async function askOnce(
  url: URL,
  headers: Record<string, string>,
  { mayBeInsecure, signal }: Transport,
  form?: URLSearchParams,
): Promise<Answer> {
  const isTls = url.protocol === 'https:';
  if (!isTls && url.protocol !== 'http:') throw new Error('the registry points to an address that is not HTTP');
  const insecure = await mayBeInsecure(url);
  if (!isTls && !insecure) throw new Error(`${url.host} is plain HTTP, and no engine lists it in insecure-registries`);
  signal.throwIfAborted();
  try {
    const response = await new Promise<IncomingMessage>((resolve, reject) => {
      const options = { method: form ? 'POST' : 'GET', headers, signal, agent: false, rejectUnauthorized: !insecure };
      (isTls ? httpsRequest : httpRequest)(url, options, resolve).on('error', reject).end(form?.toString());
    });
    const body = await readAtMost(response, MAX_BODY_BYTES);
    if (body) return { url, status: response.statusCode ?? 0, headers: response.headers, body };
  } catch (error) {
    const cause = CAUSES[(error as NodeJS.ErrnoException).code ?? ''] ?? messageOf(error).trim();
    throw new NoAnswer(`can't reach ${url.host}: ${cause}`);
  }
  throw new Error(`the answer of ${url.host} is larger than the limit of ${formatBytes(MAX_BODY_BYTES)}`);
}

/** Follows redirects. The `authorization` header goes only to the origin that it was meant for. */
export async function get(first: URL, headers: Record<string, string>, transport: Transport): Promise<Answer> {
  const { authorization: _, ...harmless } = headers;
  let url = first;
  for (let redirects = 0; redirects <= MAX_REDIRECTS; redirects++) {
    const answer = await askOnce(url, url.origin === first.origin ? headers : harmless, transport);
    const { location } = answer.headers;
    if (!REDIRECTS.includes(answer.status) || !location || !URL.canParse(location, url.href)) return answer;
    url = new URL(location, url);
  }
  throw new Error(`${first.host} redirects more than ${MAX_REDIRECTS} times`);
}
