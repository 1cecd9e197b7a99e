// The one HTTP client for managers, used by the CLI, agents and standby managers.
import { Agent, type IncomingMessage, request } from 'node:http';
import { Readable } from 'node:stream';
import { json } from 'node:stream/consumers';
import { pipeline } from 'node:stream/promises';
import { setTimeout as sleep } from 'node:timers/promises';
import type { TLSSocket } from 'node:tls';
import { MANAGERS_HEADER, NOTICE_HEADER, ROLE_HEADER } from '../api/headers.ts';
import type { Method } from '../api/routes.ts';
import type { Credential } from '../api/token.ts';
import { usableAddresses } from '../util/address.ts';
import {
  InputError,
  messageOf,
  REFUSAL_STATUS,
  Refusal,
  type RefusalCode,
  UNCONFIRMED_STATUS,
  Unconfirmed,
} from '../util/errors.ts';
import { jsonLines } from '../util/streams.ts';
import { dialManager, MANAGER_SERVER_NAME, NotDialled, Unreachable } from './dial.ts';
import { waitForNewLeader } from './failover.ts';

export const DIAL_TIMEOUT_MS = 5000;
const ANSWER_TIMEOUT_MS = 60_000;
/** How long a request waits for an election, while there are standbys and no leader. */
const ELECTION_MS = 12_000;
const ELECTION_POLL_MS = 200;
/** The timeout for dialling the other managers, once one has answered. It grows with the wait, for a slow leader. */
const FIRST_REDIAL_TIMEOUT_MS = 1000;
/** When an answer takes longer than this, the client asks the other managers whether one of them has taken over. */
const SLOW_ANSWER_MS = 1000;

export interface ClientListener {
  /** Called with the whole list of managers, when an answer names one that the client didn't know. */
  learnt?(managers: string[]): void;
  /** Called with a warning that the manager attached to its answer. */
  notice?(message: string): void;
}

interface Request {
  method: Method;
  path: string;
  body: unknown;
  signal: AbortSignal | undefined;
}

/** Where a request may connect to. It reaches the pool's `createConnection` among the request's options. */
interface DialTarget {
  managers: string[];
  dialTimeoutMs: number;
}

type Send = (target: DialTarget) => Promise<IncomingMessage>;

/** The manager that was sent the request is frozen or cut off, and another manager now leads. */
class Superseded extends Unreachable {}

/** Turns a manager's error response back into the error that the manager threw. */
export async function failureOf(response: IncomingMessage): Promise<Error> {
  const { message, risks = [] } = (await json(response)) as { message: string; risks?: string[] };
  if (response.statusCode === UNCONFIRMED_STATUS) return new Unconfirmed(risks);
  if (response.statusCode === 400 || response.statusCode === 413) return new InputError(message);
  const code = (Object.keys(REFUSAL_STATUS) as RefusalCode[]).find(
    (key) => REFUSAL_STATUS[key] === response.statusCode,
  );
  return code ? new Refusal(code, message) : new Error(message);
}

/** The most useful answer when no manager leads, or undefined while a standby may still be elected. */
function answerWithoutLeader(answers: IncomingMessage[], waitedMs: number): IncomingMessage | undefined {
  const isElecting = answers.some(({ headers }) => headers[ROLE_HEADER] === 'standby');
  if (isElecting && waitedMs <= ELECTION_MS) return undefined;
  return answers.find(({ statusCode }) => statusCode === 200) ?? answers[0];
}

/** Calls the API of whichever manager leads. Throws InputError, Refusal, or Unreachable when no answer came. */
export class ManagerClient {
  /** The address of the manager that gave the latest answer. */
  address: string | undefined;
  private readonly credential: () => Credential;
  private readonly listener: ClientListener;
  private readonly pool = new Agent({ keepAlive: true });
  /** The manager's address, for each socket and each response. */
  private readonly addresses = new WeakMap<object, string>();
  /** The managers that the latest answer listed. They are tried before the credential's. */
  private learnt: string[] = [];

  /** Pass a function as the credential if its list of managers can change. */
  constructor(credential: Credential | (() => Credential), listener: ClientListener = {}) {
    this.credential = typeof credential === 'function' ? credential : () => credential;
    this.listener = listener;
    this.pool.createConnection = (options, done) => {
      const { managers, dialTimeoutMs: timeoutMs } = options as DialTarget;
      dialManager({ managers, caHash: this.credential().caHash, timeoutMs }).then(
        ({ socket, address }) => {
          this.addresses.set(socket, address);
          done?.(null, socket);
        },
        (error: Error) => done?.(error, undefined as never),
      );
      return undefined;
    };
  }

  /** Sends a request and parses its JSON answer. It fails if the answer takes more than a minute. */
  async call<Answer>(method: Method, path: string, body?: unknown): Promise<Answer> {
    const response = await this.open(method, path, body, AbortSignal.timeout(ANSWER_TIMEOUT_MS));
    return (await json(response)) as Answer;
  }

  /** Reads a route that answers with one JSON value a line. Empty lines only keep the connection alive. */
  async *lines<Line>(path: string, signal?: AbortSignal): AsyncGenerator<Line> {
    const response = await this.open('GET', path, undefined, signal);
    try {
      yield* jsonLines<Line>(response);
    } catch (error) {
      throw new Unreachable(`lost the connection to the manager (${messageOf(error)})`);
    } finally {
      response.destroy();
    }
  }

  close(): void {
    this.pool.destroy();
  }

  /**
   * Sends a request and returns the response unread. A stream is sent as bytes, and any other body as JSON. Only
   * `signal` limits the wait.
   */
  async open(method: Method, path: string, body: unknown, signal?: AbortSignal): Promise<IncomingMessage> {
    const send: Send = (target) => this.send({ method, path, body, signal }, target);
    const ask = (): Promise<IncomingMessage> => this.findLeader(send);
    // After a failover only a GET is repeated. A stream can't be read twice, and an unanswered change may have been
    // made.
    const response = await (body instanceof Readable
      ? send({ managers: this.candidates(), dialTimeoutMs: DIAL_TIMEOUT_MS })
      : ask().catch((error: unknown) =>
          error instanceof Superseded && method === 'GET' ? ask() : Promise.reject(error),
        ));
    if ((response.statusCode ?? 500) >= 400) throw await failureOf(response);
    if (response.headers[NOTICE_HEADER]) this.listener.notice?.(String(response.headers[NOTICE_HEADER]));
    return response;
  }

  private candidates(): string[] {
    return usableAddresses([...this.learnt, ...this.credential().managers]);
  }

  /**
   * Tries the managers in turn until the leader answers, and waits out an election. A manager that doesn't lead marks
   * its answer with ROLE_HEADER and has changed nothing, so the request can safely go to the next.
   */
  private async findLeader(send: Send): Promise<IncomingMessage> {
    const startMs = performance.now();
    for (;;) {
      const nonLeaders = new Map<string | undefined, IncomingMessage>();
      let chosen: IncomingMessage | undefined;
      try {
        chosen = await this.askInTurn(send, nonLeaders, startMs);
        chosen ??= answerWithoutLeader([...nonLeaders.values()], performance.now() - startMs);
      } finally {
        for (const answer of nonLeaders.values()) if (answer !== chosen) answer.destroy();
      }
      if (chosen) return chosen;
      await sleep(ELECTION_POLL_MS);
    }
  }

  /** Asks each manager once. Returns the leader's answer, if any, and collects the others' in `nonLeaders` by address. */
  private async askInTurn(
    send: Send,
    nonLeaders: Map<string | undefined, IncomingMessage>,
    startMs: number,
  ): Promise<IncomingMessage | undefined> {
    const left = (): string[] => this.candidates().filter((address) => !nonLeaders.has(address));
    do {
      const isFirst = nonLeaders.size === 0;
      const dialTimeoutMs = isFirst ? DIAL_TIMEOUT_MS : FIRST_REDIAL_TIMEOUT_MS + (performance.now() - startMs) / 6;
      const response = await send({ managers: left(), dialTimeoutMs }).catch((error: unknown) => {
        // Once one manager has answered, it is no error that the rest can't be reached.
        if (isFirst || !(error instanceof NotDialled)) throw error;
        return undefined;
      });
      if (!response?.headers[ROLE_HEADER]) return response;
      const address = this.addresses.get(response);
      // The pool may have held a second connection to a manager that has already answered.
      nonLeaders.get(address)?.destroy();
      nonLeaders.set(address, response);
    } while (left().length > 0);
    return undefined;
  }

  private async send({ method, path, body, signal }: Request, target: DialTarget): Promise<IncomingMessage> {
    const isBytes = body instanceof Readable;
    const headers = {
      authorization: `Bearer ${this.credential().secret}`,
      ...(body === undefined ? {} : { 'content-type': isBytes ? 'application/octet-stream' : 'application/json' }),
    };
    // Without a `servername`, Node spends 5 ms checking whether the host is an IPv6 address.
    const to = { agent: this.pool, host: MANAGER_SERVER_NAME, servername: MANAGER_SERVER_NAME };
    const options = { ...to, method, path, headers, signal, ...target };
    const answered = new AbortController();
    const response = await new Promise<IncomingMessage>((resolve, reject) => {
      const sent = request(options, resolve);
      const caveat = method === 'GET' ? '' : '; the change may or may not have been made, and is safe to repeat';
      sent.on('error', (error) =>
        reject(
          error instanceof Unreachable
            ? error
            : new Unreachable(`no answer from the manager (${error.message})${caveat}`),
        ),
      );
      sent.once('socket', async (socket) => {
        if (!(await this.isSuperseded(socket as TLSSocket, answered.signal))) return;
        sent.destroy(new Superseded(`no answer from the manager, and another has taken over${caveat}`));
      });
      if (isBytes) pipeline(body, sent).catch(reject);
      else sent.end(body === undefined ? undefined : JSON.stringify(body));
    }).finally(() => answered.abort());
    this.address = this.addresses.get(response.socket);
    this.addresses.set(response, this.address ?? '');
    this.learn(response.headers[MANAGERS_HEADER]);
    return response;
  }

  /**
   * Resolves to true if another manager takes over before the answer comes. TCP alone never reports a frozen process,
   * and takes minutes to report a dead host.
   */
  private async isSuperseded(socket: TLSSocket, answered: AbortSignal): Promise<boolean> {
    const address = this.addresses.get(socket);
    const others = (): Credential => ({
      ...this.credential(),
      managers: this.candidates().filter((other) => other !== address),
    });
    if (!(await waitForNewLeader(socket, others, SLOW_ANSWER_MS, answered))) return false;
    for (const idle of Object.values(this.pool.freeSockets).flat()) idle?.destroy();
    return true;
  }

  private learn(header: string | string[] | undefined): void {
    if (typeof header !== 'string') return;
    const known = this.candidates();
    this.learnt = usableAddresses(header.split(','));
    if (this.learnt.some((address) => !known.includes(address))) this.listener.learnt?.(this.learnt);
  }
}
