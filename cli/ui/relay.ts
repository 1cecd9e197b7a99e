// The local server of `berth ui`, which passes the dashboard's requests on to the manager.
import { once } from 'node:events';
import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { json } from 'node:stream/consumers';
import { pipeline } from 'node:stream/promises';
import { KEY_FRAGMENT, PAGE_FILES, PAGE_HEADERS, RELAY_HEADER } from '../../shared/api/dashboard.ts';
import { NOTICE_HEADER } from '../../shared/api/headers.ts';
import type { Method, RouteKey } from '../../shared/api/routes.ts';
import { newSecret } from '../../shared/api/token.ts';
import { sha256 } from '../../shared/util/canonical.ts';
import {
  InputError,
  messageOf,
  REFUSAL_STATUS,
  Refusal,
  UNCONFIRMED_STATUS,
  Unconfirmed,
} from '../../shared/util/errors.ts';
import { hasCode } from '../../shared/util/fs.ts';
import type { Cluster } from '../client/cluster.ts';

const HOST = '127.0.0.1';
export const MAX_BODY_BYTES = 1024 * 1024;
const MAX_CONNECTIONS = 256;

/** The Host headers that are accepted, which stops DNS rebinding. Any port passes, because `ssh -L` may change it. */
const OWN_HOST = /^(127\.0\.0\.1|localhost|\[::1\])(:\d+)?$/;

/** The only routes that are passed on, so that the key can't deploy, exec, make a token or take a backup. */
const RELAYED_ROUTES: RouteKey[] = [
  'GET /v1/overview',
  'GET /v1/usage',
  'GET /v1/events',
  'GET /v1/logs',
  'GET /v1/nodes/:name',
  'GET /v1/stats',
  'GET /v1/progress',
  'GET /v1/export/masked',
  'GET /v1/services/:name/why',
  'GET /v1/stacks/:name/history',
  'POST /v1/scale',
  'POST /v1/rollback',
  'POST /v1/restart',
  'POST /v1/stop',
  'POST /v1/start',
  'POST /v1/update',
  'POST /v1/plan/change',
  'PATCH /v1/nodes/:name',
];
const RELAYED = new RegExp(`^(${RELAYED_ROUTES.join('|').replaceAll(':name', '[\\w.-]+')})$`);

export interface Relay {
  /** The dashboard's link, including the key. */
  url: string;
  /** Resolves when a page first presents the key. */
  entered: Promise<void>;
  close(): void;
}

function checkSender({ host = '', origin }: IncomingMessage['headers']): void {
  if (!OWN_HOST.test(host))
    throw new Refusal('forbidden', `berth ui answers only as ${HOST} or localhost; open the link that it printed`);
  if (origin !== undefined && origin !== `http://${host}`)
    throw new Refusal('forbidden', 'berth ui takes no requests from other sites');
}

async function bodyOf(request: IncomingMessage): Promise<unknown> {
  const bytes = Number(request.headers['content-length'] ?? 0);
  if (request.headers['transfer-encoding'] || bytes > MAX_BODY_BYTES)
    throw new InputError(`a request's body needs a Content-Length of at most ${MAX_BODY_BYTES} bytes`);
  if (bytes === 0) return undefined;
  return json(request).catch(() => Promise.reject(new InputError('the body is not JSON')));
}

/** The status and body that the manager itself would answer this error with. */
function answerTo(error: unknown): { status: number; code: string; risks?: string[] } {
  if (error instanceof Unconfirmed) return { status: UNCONFIRMED_STATUS, code: 'unconfirmed', risks: error.risks };
  if (error instanceof InputError) return { status: 400, code: 'invalid' };
  const code = error instanceof Refusal ? error.code : 'unavailable';
  return { status: REFUSAL_STATUS[code], code };
}

function refuse(response: ServerResponse, error: unknown): void {
  if (response.headersSent) return void response.destroy();
  const { status, ...body } = answerTo(error);
  response.writeHead(status, { 'content-type': 'application/json' });
  response.end(JSON.stringify({ ...body, message: messageOf(error) }));
}

/**
 * Serves the dashboard on loopback, and adds the cluster's token to requests that carry the link's key. The key is sent
 * in a header and not a cookie, because a browser sends cookies to every other port of this machine too.
 */
export async function startRelay(cluster: Cluster, port: number): Promise<Relay> {
  const key = newSecret();
  const keyHash = sha256(`Bearer ${key}`);
  const entries = new EventTarget();

  function admit({ method, headers }: IncomingMessage, path: string): void {
    if (method === 'GET' && Object.hasOwn(PAGE_FILES, path)) return;
    if (sha256(headers.authorization ?? '') !== keyHash)
      throw new Refusal('unauthorized', 'You are signed out. Run `berth ui` and open the new link.');
    entries.dispatchEvent(new Event('enter'));
    if (!RELAYED.test(`${method} ${path}`))
      throw new Refusal('not-found', 'only what the dashboard needs is passed on');
  }

  async function relay(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const gone = new AbortController();
    response.once('close', () => response.writableFinished || gone.abort());
    for (const [name, value] of Object.entries({ ...PAGE_HEADERS, [RELAY_HEADER]: 'ui' }))
      response.setHeader(name, value);
    checkSender(request.headers);
    // Parsing resolves any `..`, so the path that is checked is the path that is passed on.
    const { pathname, search } = new URL(request.url ?? '', `http://${HOST}`);
    admit(request, pathname);
    const body = request.method === 'GET' ? undefined : await bodyOf(request);
    const answer = await cluster.open(request.method as Method, pathname + search, body, gone.signal);
    for (const name of ['content-type', NOTICE_HEADER]) {
      const value = answer.headers[name];
      if (value) response.setHeader(name, value);
    }
    response.flushHeaders();
    await pipeline(answer, response);
  }

  const server = createServer((request, response) => {
    relay(request, response).catch((error: unknown) => refuse(response, error));
  });
  server.maxConnections = MAX_CONNECTIONS;
  await once(server.listen(port, HOST), 'listening').catch((error: unknown) => {
    const cause = hasCode(error, 'EADDRINUSE') ? 'the port is in use; give another with --port' : messageOf(error);
    throw new Error(`can't listen on ${HOST}:${port}: ${cause}`);
  });
  return {
    url: `http://${HOST}:${(server.address() as AddressInfo).port}/${KEY_FRAGMENT}${key}`,
    entered: once(entries, 'enter').then(() => undefined),
    close: () => server.close().closeAllConnections(),
  };
}
