// The page's requests to the manager's API, and the secret that they carry.
import { KEY_FRAGMENT, RELAY_HEADER } from '../../../../shared/api/dashboard.ts';
import { NOTICE_HEADER } from '../../../../shared/api/headers.ts';
import type {
  AnswerOf,
  JsonRoute,
  LineOf,
  LinesRoute,
  QueryOf,
  RequestArgs,
  RouteKey,
} from '../../../../shared/api/routes.ts';
import { type AnyRequest, requestLine } from '../../../../shared/client/api.ts';
import { UNCONFIRMED_STATUS, Unconfirmed } from '../../../../shared/util/errors.ts';
import { Value } from './value.ts';

/** The manager sends an empty line every 15 s, so a stream that is silent for this long is dead. */
const SILENCE_MS = 40_000;
/** A change that has no answer by then is reported as unanswered. A deploy's look-ups take up to 20 s. */
const CHANGE_TIMEOUT_MS = 30_000;
const STORED = 'berth-secret';

export class ApiError extends Error {
  readonly status: number;

  constructor(message: string, status: number) {
    super(message);
    this.status = status;
  }
}

/**
 * A token's secret, or the key of `berth ui`. It is sent in a header and never as a cookie, so that a request forged by
 * another site carries no credential.
 */
export const secret = new Value(sessionStorage.getItem(STORED) ?? localStorage.getItem(STORED));
/** The warning that the manager attached to its latest answer. */
export const notice = new Value<string | null>(null);

let relayed = false;

/** Whether `berth ui` serves this page. This is known once the first answer has come. */
export function isRelayed(): boolean {
  return relayed;
}

/**
 * A token is stored for this tab only. A key is shared between tabs, because it is useless once `berth ui` has exited.
 */
function keepSecret(accepted: string): void {
  (relayed ? localStorage : sessionStorage).setItem(STORED, accepted);
}

export function signOut(): void {
  sessionStorage.removeItem(STORED);
  secret.set(null);
}

/** Takes the key from a link that `berth ui` printed, and removes it from the address bar and the history. */
export function takeKeyFromAddress(): void {
  if (!location.hash.startsWith(KEY_FRAGMENT)) return;
  const key = location.hash.slice(KEY_FRAGMENT.length);
  history.replaceState(history.state, '', '#/');
  if (/^[\w-]+$/.test(key)) secret.set(key);
}

/** The secret inside a pasted token, or undefined if the text isn't a token. */
export function secretOf(token: string): string | undefined {
  const encoded = /^berth1_([\w-]+)$/.exec(token.trim())?.[1] ?? '';
  try {
    const [first] = JSON.parse(atob(encoded.replaceAll('-', '+').replaceAll('_', '/')));
    return typeof first === 'string' && /^[\w-]+$/.test(first) ? first : undefined;
  } catch {
    return undefined;
  }
}

async function send(route: RouteKey, request: AnyRequest = {}): Promise<Response> {
  const [method, path] = requestLine(route, request);
  const { body, signal = method === 'GET' ? undefined : AbortSignal.timeout(CHANGE_TIMEOUT_MS) } = request;
  const sent = secret.current;
  const headers = new Headers();
  if (sent) headers.set('authorization', `Bearer ${sent}`);
  if (body !== undefined) headers.set('content-type', 'application/json');
  const caveat =
    method === 'GET' || route === 'POST /v1/plan/change' ? '' : '; the change may or may not have been made';
  // The URL is relative, so that a proxy can serve the page under a path.
  const response = await fetch(`.${path}`, {
    method,
    headers,
    body: JSON.stringify(body),
    signal,
    cache: 'no-store',
  }).catch(() => Promise.reject(new Error(`no answer from ${location.host}${caveat}`)));
  relayed = response.headers.has(RELAY_HEADER);
  if (!response.ok) {
    const { message, risks = [] } = await response
      .json()
      .catch(() => ({ message: `the answer was ${response.status}` }));
    if (response.status === UNCONFIRMED_STATUS) throw new Unconfirmed(risks);
    // The path of the field at fault is for a client that has written the JSON itself.
    throw new ApiError(message.replace(/^\/\S*: /, ''), response.status);
  }
  if (sent && sent === secret.current) keepSecret(sent);
  notice.set(response.headers.get(NOTICE_HEADER));
  return response;
}

/** Calls a route that answers with one JSON value. */
export async function call<Key extends JsonRoute>(
  route: Key,
  ...[request]: RequestArgs<Key, { signal?: AbortSignal }>
): Promise<AnswerOf<Key>> {
  return (await send(route, request)).json();
}

/** Yields a stream's lines in batches as they arrive. The first batch is empty, and signals that the stream is open. */
export async function* lines<Key extends LinesRoute>(
  route: Key,
  query: QueryOf<Key>,
  signal: AbortSignal,
): AsyncGenerator<LineOf<Key>[]> {
  const end = new AbortController();
  const watch = (): number => window.setTimeout(() => end.abort(), SILENCE_MS);
  let watchdog = watch();
  try {
    const { body } = await send(route, { query, signal: AbortSignal.any([signal, end.signal]) });
    const reader = (body as NonNullable<typeof body>).pipeThrough(new TextDecoderStream()).getReader();
    yield [];
    for (let rest = ''; ; ) {
      const { value } = await reader.read().catch(() => Promise.reject(new Error('the connection was lost')));
      if (value === undefined || signal.aborted) return;
      clearTimeout(watchdog);
      watchdog = watch();
      const texts = (rest + value).split('\n');
      rest = texts.pop() ?? '';
      yield texts.filter(Boolean).map((text) => JSON.parse(text));
    }
  } finally {
    clearTimeout(watchdog);
    end.abort();
  }
}
