import { once } from 'node:events';
import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { json } from 'node:stream/consumers';
import { pipeline } from 'node:stream/promises';
import { KEY_FRAGMENT, PAGE_FILES, PAGE_HEADERS, RELAY_HEADER } from '../../shared/api/dashboard.ts';
import { NOTICE_HEADER } from '../../shared/api/headers.ts';
import { newSecret } from '../../shared/api/token.ts';
import type { Method } from '../../shared/client/client.ts';
import { sha256 } from '../../shared/util/canonical.ts';
import { InputError, messageOf, REFUSAL_STATUS, Refusal } from '../../shared/util/errors.ts';
import { hasCode } from '../../shared/util/fs.ts';
import type { Cluster } from '../client/cluster.ts';

const HOST = '127.0.0.1';
export const MAX_BODY_BYTES = 1024 * 1024;
const MAX_CONNECTIONS = 256;

/** With any port, since `ssh -L` may give it another. A site that points its own name at loopback is not among them. */
const OWN_HOST = /^(127\.0\.0\.1|localhost|\[::1\])(:\d+)?$/;

/** All that the page asks for. So the key can't deploy, run a command, make a token or take a backup. */
const RELAYED = [
  /^GET \/v1\/(overview|usage|events|logs)$/,
  /^GET \/v1\/(nodes\/[\w.-]+(\/drain-plan)?|services\/[\w.-]+\/why|stacks\/[\w.-]+\/history)$/,
  /^POST \/v1\/(scale|rollback|services\/[\w.-]+\/restart)$/,
  /^PATCH \/v1\/nodes\/[\w.-]+$/,
];

export interface Relay {
  /** With the key. */
  url: string;
  /** Resolves when a page has first shown the key. */
  entered: Promise<void>;
  close(): void;
}

function checkSender({ host = '', origin }: IncomingMessage['headers']): void {
  if (!OWN_HOST.test(host)) throw new Refusal('forbidden', `this answers only as ${HOST} or localhost`);
  if (origin !== undefined && origin !== `http://${host}`) throw new Refusal('forbidden', 'another site may not ask');
}

async function bodyOf(request: IncomingMessage): Promise<unknown> {
  const bytes = Number(request.headers['content-length'] ?? 0);
  if (request.headers['transfer-encoding'] || bytes > MAX_BODY_BYTES)
    throw new InputError(`a body has to state its length, of at most ${MAX_BODY_BYTES} bytes`);
  if (bytes === 0) return undefined;
  return json(request).catch(() => Promise.reject(new InputError('the body is not JSON')));
}

function refuse(response: ServerResponse, error: unknown): void {
  if (response.headersSent) return void response.destroy();
  const refusal = error instanceof Refusal ? error.code : 'unavailable';
  const [status, code] = error instanceof InputError ? [400, 'invalid'] : [REFUSAL_STATUS[refusal], refusal];
  response.writeHead(status, { 'content-type': 'application/json' });
  response.end(JSON.stringify({ code, message: messageOf(error) }));
}

/**
 * Serves the dashboard on loopback, and adds the cluster's token to the requests of a page that has the key. The key
 * is sent in a header and not as a cookie, which a browser would give to every other port of this machine.
 */
export async function startRelay(cluster: Cluster, port: number): Promise<Relay> {
  const key = newSecret();
  const keyHash = sha256(`Bearer ${key}`);
  const entries = new EventTarget();

  function admit({ method, headers }: IncomingMessage, path: string): void {
    if (method === 'GET' && Object.hasOwn(PAGE_FILES, path)) return;
    if (sha256(headers.authorization ?? '') !== keyHash)
      throw new Refusal('unauthorized', 'this needs the link that "berth ui" printed, which ends when that does');
    entries.dispatchEvent(new Event('enter'));
    if (!RELAYED.some((route) => route.test(`${method} ${path}`)))
      throw new Refusal('not-found', 'only what the dashboard needs is passed on');
  }

  async function relay(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const gone = new AbortController();
    response.once('close', () => response.writableFinished || gone.abort());
    for (const [name, value] of Object.entries({ ...PAGE_HEADERS, [RELAY_HEADER]: 'ui' }))
      response.setHeader(name, value);
    checkSender(request.headers);
    // What is checked is what is sent on, with any `..` resolved.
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
