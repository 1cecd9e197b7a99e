import { Agent, type IncomingMessage, request } from 'node:http';
import { createInterface } from 'node:readline';
import { Readable } from 'node:stream';
import { json } from 'node:stream/consumers';
import { pipeline } from 'node:stream/promises';
import { setTimeout as sleep } from 'node:timers/promises';
import { usableAddresses } from '../address.ts';
import { InputError, messageOf, REFUSAL_STATUS, Refusal, type RefusalCode } from '../errors.ts';
import { MANAGERS_HEADER, NOTICE_HEADER, ROLE_HEADER } from '../manager-headers.ts';
import type { Credential } from '../token.ts';
import { dialManager, MANAGER_SERVER_NAME, NotDialled, Unreachable } from './dial.ts';

export const DIAL_TIMEOUT_MS = 5000;
const ANSWER_TIMEOUT_MS = 60_000;
/** How long a request waits while there are standbys and no leader. */
const ELECTION_MS = 12_000;
const ELECTION_POLL_MS = 200;

export type Method = 'GET' | 'POST' | 'PUT' | 'PATCH' | 'DELETE';

export interface ClientListener {
  /** A manager has named others that the credential lacks. This is the whole list. */
  learnt?(managers: string[]): void;
  notice?(message: string): void;
}

export async function failureOf(response: IncomingMessage): Promise<Error> {
  const { message } = (await json(response)) as { message: string };
  if (response.statusCode === 400 || response.statusCode === 413) return new InputError(message);
  const code = (Object.keys(REFUSAL_STATUS) as RefusalCode[]).find(
    (key) => REFUSAL_STATUS[key] === response.statusCode,
  );
  return code ? new Refusal(code, message) : new Error(message);
}

/** Calls the API of whichever manager leads. Throws InputError, Refusal, or Unreachable when no answer came. */
export class ManagerClient {
  /** Where the latest answer came from. */
  address: string | undefined;
  private readonly credential: () => Credential;
  private readonly listener: ClientListener;
  private readonly pool = new Agent({ keepAlive: true });
  private readonly addresses = new WeakMap<object, string>();
  private learnt: string[] = [];

  /** Given a function, it follows a list of managers that changes. */
  constructor(credential: Credential | (() => Credential), listener: ClientListener = {}) {
    this.credential = typeof credential === 'function' ? credential : () => credential;
    this.listener = listener;
    this.pool.createConnection = (options, done) => {
      const { managers } = options as { managers: string[] };
      dialManager({ managers, caHash: this.credential().caHash, timeoutMs: DIAL_TIMEOUT_MS }).then(
        ({ socket, address }) => {
          this.addresses.set(socket, address);
          done?.(null, socket);
        },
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
    const send = (managers: string[]): Promise<IncomingMessage> => this.send({ method, path, body, signal }, managers);
    // A stream can't be sent twice.
    const response = await (body instanceof Readable ? send(this.candidates()) : this.findLeader(send));
    if ((response.statusCode ?? 500) >= 400) throw await failureOf(response);
    if (response.headers[NOTICE_HEADER]) this.listener.notice?.(String(response.headers[NOTICE_HEADER]));
    return response;
  }

  private candidates(): string[] {
    return usableAddresses([...this.learnt, ...this.credential().managers]);
  }

  /** A manager that doesn't lead has done nothing, so the request can go to the next. */
  private async findLeader(send: (managers: string[]) => Promise<IncomingMessage>): Promise<IncomingMessage> {
    const giveUpAtMs = performance.now() + ELECTION_MS;
    for (;;) {
      const asked = new Map<string | undefined, IncomingMessage>();
      const left = (): string[] => this.candidates().filter((address) => !asked.has(address));
      do {
        const response = await send(left()).catch((error: unknown) => {
          if (asked.size === 0 || !(error instanceof NotDialled)) throw error;
        });
        if (!response) break;
        if (!response.headers[ROLE_HEADER]) {
          for (const other of asked.values()) other.destroy();
          return response;
        }
        asked.set(this.address, response);
      } while (left().length > 0);

      const answers = [...asked.values()];
      const isElecting = answers.some(({ headers }) => headers[ROLE_HEADER] === 'standby');
      const isOver = !isElecting || performance.now() > giveUpAtMs;
      const best = isOver ? (answers.find(({ statusCode }) => statusCode === 200) ?? answers[0]) : undefined;
      for (const answer of answers) if (answer !== best) answer.destroy();
      if (best) return best;
      await sleep(ELECTION_POLL_MS);
    }
  }

  private async send(
    { method, path, body, signal }: { method: Method; path: string; body: unknown; signal: AbortSignal | undefined },
    managers: string[],
  ): Promise<IncomingMessage> {
    const isBytes = body instanceof Readable;
    const headers = {
      authorization: `Bearer ${this.credential().secret}`,
      ...(body === undefined ? {} : { 'content-type': isBytes ? 'application/octet-stream' : 'application/json' }),
    };
    const options = { agent: this.pool, host: MANAGER_SERVER_NAME, method, path, headers, signal, managers };
    const response = await new Promise<IncomingMessage>((resolve, reject) => {
      const sent = request(options, resolve);
      sent.on('error', (error) =>
        reject(error instanceof Unreachable ? error : new Unreachable(`no answer from the manager (${error.message})`)),
      );
      if (isBytes) pipeline(body, sent).catch(reject);
      else sent.end(body === undefined ? undefined : JSON.stringify(body));
    });
    this.address = this.addresses.get(response.socket);
    this.learn(response.headers[MANAGERS_HEADER]);
    return response;
  }

  private learn(header: string | string[] | undefined): void {
    if (typeof header !== 'string') return;
    const known = this.candidates();
    this.learnt = usableAddresses(header.split(','));
    if (this.learnt.some((address) => !known.includes(address))) this.listener.learnt?.(this.learnt);
  }
}
