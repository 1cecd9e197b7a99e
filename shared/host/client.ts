import { Agent, type IncomingMessage, request } from 'node:http';
import { createInterface } from 'node:readline';
import { Readable } from 'node:stream';
import { json } from 'node:stream/consumers';
import { pipeline } from 'node:stream/promises';
import { InputError, messageOf, REFUSAL_STATUS, Refusal, type RefusalCode } from '../errors.ts';
import type { Credential } from '../token.ts';
import { dialManager, MANAGER_SERVER_NAME, Unreachable } from './dial.ts';

const DIAL_TIMEOUT_MS = 5000;
const ANSWER_TIMEOUT_MS = 60_000;

export type Method = 'GET' | 'POST' | 'PUT' | 'PATCH' | 'DELETE';

export async function failureOf(response: IncomingMessage): Promise<Error> {
  const { message } = (await json(response)) as { message: string };
  if (response.statusCode === 400 || response.statusCode === 413) return new InputError(message);
  const code = (Object.keys(REFUSAL_STATUS) as RefusalCode[]).find(
    (key) => REFUSAL_STATUS[key] === response.statusCode,
  );
  return code ? new Refusal(code, message) : new Error(message);
}

/** Calls the manager's API. Throws InputError, Refusal, or Unreachable when no answer came. */
export class ManagerClient {
  private readonly credential: () => Credential;
  private readonly pool = new Agent({ keepAlive: true });

  /** Given a function, it follows a list of managers that changes. */
  constructor(credential: Credential | (() => Credential)) {
    this.credential = typeof credential === 'function' ? credential : () => credential;
    this.pool.createConnection = (_options, done) => {
      const { managers, caHash } = this.credential();
      dialManager({ managers, caHash, timeoutMs: DIAL_TIMEOUT_MS }).then(
        ({ socket }) => done?.(null, socket),
        (error: Error) => done?.(error, undefined as never),
      );
      return undefined;
    };
  }

  async call<Answer>(method: Method, path: string, body?: unknown): Promise<Answer> {
    const response = await this.open(method, path, body, AbortSignal.timeout(ANSWER_TIMEOUT_MS));
    return (await json(response)) as Answer;
  }

  /** Reads a route that answers with one JSON value a line. Empty lines only keep the connection alive. */
  async *lines<Line>(path: string, signal?: AbortSignal): AsyncGenerator<Line> {
    const response = await this.open('GET', path, undefined, signal);
    try {
      for await (const line of createInterface({ input: response })) if (line) yield JSON.parse(line) as Line;
    } catch (error) {
      throw new Unreachable(`lost the connection to the manager (${messageOf(error)})`);
    } finally {
      response.destroy();
    }
  }

  close(): void {
    this.pool.destroy();
  }

  /** A body that is a stream is sent as bytes, and any other as JSON. There is no deadline but the signal. */
  async open(method: Method, path: string, body: unknown, signal?: AbortSignal): Promise<IncomingMessage> {
    const isBytes = body instanceof Readable;
    const headers = {
      authorization: `Bearer ${this.credential().secret}`,
      ...(body === undefined ? {} : { 'content-type': isBytes ? 'application/octet-stream' : 'application/json' }),
    };
    const response = await new Promise<IncomingMessage>((resolve, reject) => {
      const sent = request({ agent: this.pool, host: MANAGER_SERVER_NAME, method, path, headers, signal }, resolve);
      sent.on('error', (error) =>
        reject(error instanceof Unreachable ? error : new Unreachable(`no answer from the manager (${error.message})`)),
      );
      if (isBytes) pipeline(body, sent).catch(reject);
      else sent.end(body === undefined ? undefined : JSON.stringify(body));
    });
    if ((response.statusCode ?? 500) >= 400) throw await failureOf(response);
    return response;
  }
}
