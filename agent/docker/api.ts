import type { IncomingMessage } from 'node:http';
import { addAbortSignal, type Duplex, type Readable } from 'node:stream';
import Modem from 'docker-modem';
import { isOlder } from '../../shared/util/api-version.ts';
import type { Clock } from '../../shared/util/clock.ts';
import { messageOf } from '../../shared/util/errors.ts';
import { hasCode } from '../../shared/util/fs.ts';
import { formatDuration } from '../../shared/util/quantity.ts';
import { EngineError } from './engine.ts';
import { Pulse } from './pulse.ts';

const DEFAULT_TIMEOUT_MS = 30_000;
export const PING_TIMEOUT_MS = 8000;
/** The newest API whose requests are known to mean what they mean here. */
const NEWEST_API_VERSION = '1.47';
/** 304: it was started or stopped already. */
const SUCCESS = { 200: true, 201: true, 204: true, 304: true };

export interface Call {
  method: 'GET' | 'POST' | 'PUT' | 'DELETE';
  path: string;
  query?: Record<string, string | number | boolean | undefined>;
  body?: object;
  /** A tar archive, in place of `body`. */
  archive?: Readable;
  /** For a registry, in the engine's own field names. */
  auth?: object | undefined;
  /** For a stream, the time until it opens. */
  timeoutMs?: number;
  signal?: AbortSignal;
}

/** The engine answered, with an error. Its words may quote environment values. */
export class ApiError extends Error {
  readonly status: number;

  constructor(status: number, message: string) {
    super(message);
    this.status = status;
  }
}

export function isNotFound(error: unknown): boolean {
  return error instanceof ApiError && error.status === 404;
}

/** A name as part of a path. The engine answers an untidy path with a redirect, which the client would follow. */
export function inPath(name: string): string {
  if (/(^|\/)\.{0,2}(\/|$)/.test(name)) throw new EngineError('refused', `"${name}" is not a valid name`);
  return encodeURIComponent(name);
}

export function chooseApiVersion(engine: { ApiVersion: string; MinAPIVersion?: string }): string {
  if (isOlder(engine.ApiVersion, NEWEST_API_VERSION)) return engine.ApiVersion;
  const oldest = engine.MinAPIVersion ?? NEWEST_API_VERSION;
  return isOlder(NEWEST_API_VERSION, oldest) ? oldest : NEWEST_API_VERSION;
}

function noAnswer(timeoutMs: number): EngineError {
  return new EngineError('transient', `no answer from the engine within ${formatDuration(timeoutMs)}`);
}

function translate(error: unknown): Error {
  if (error instanceof Error && 'statusCode' in error) {
    return new ApiError(Number(error.statusCode), error.message.replace(/^\(HTTP code \d+\) \S+ - /, '').trim());
  }
  let hint = '';
  if (hasCode(error, 'ENOENT', 'ECONNREFUSED')) hint = '; is Docker installed and running?';
  if (hasCode(error, 'EACCES')) hint = '; run the agent as root or as a member of the group "docker"';
  return new EngineError('transient', messageOf(error) + hint);
}

/**
 * Requests to one engine. They go through dockerode's transport alone. Some of its methods can't be aborted, read a
 * whole log into memory, or copy a container's environment into the URL, and it loads gRPC.
 */
export class DockerApi {
  version: string | undefined;
  private readonly modem: Modem;
  private readonly clock: Clock;
  private readonly signal: AbortSignal;
  private pulse: Pulse | undefined;

  constructor(options: Modem.ConstructorOptions, clock: Clock, signal: AbortSignal) {
    // An engine that is shutting down still answers on open connections, and would show the containers that it is
    // stopping as crashed. It accepts no new ones.
    this.modem = new Modem({ ...options, headers: { Connection: 'close' } });
    this.clock = clock;
    this.signal = signal;
  }

  call<Answer>(call: Call): Promise<Answer> {
    return this.dial(call, false) as Promise<Answer>;
  }

  /** Undefined if there is no such thing. */
  async find<Answer>(call: Call): Promise<Answer | undefined> {
    try {
      return await this.call<Answer>(call);
    } catch (error) {
      if (isNotFound(error)) return undefined;
      throw error;
    }
  }

  /** A `routine` one finds a hung engine, but may miss one that is shutting down. */
  async ping(kind?: 'routine'): Promise<void> {
    if (kind && !this.pulse) {
      const path = await (this.modem as Modem & { getSocketPath(): Promise<string> | undefined }).getSocketPath();
      if (path) this.pulse = new Pulse(path, this.clock, this.signal);
    }
    const answer = kind && !this.signal.aborted && (await this.pulse?.take(PING_TIMEOUT_MS));
    if (answer === 'silent') throw noAnswer(PING_TIMEOUT_MS);
    if (answer !== 'well') await this.call({ method: 'GET', path: '/_ping', timeoutMs: PING_TIMEOUT_MS });
  }

  stream(call: Call): Promise<IncomingMessage> {
    return this.dial(call, true) as Promise<IncomingMessage>;
  }

  /** Takes the connection over, for bytes both ways. */
  hijack(call: Call): Promise<Duplex> {
    return this.dial(call, true, true) as Promise<Duplex>;
  }

  private dial(call: Call, isStream: boolean, hijack = false): Promise<unknown> {
    const { method, query = {}, body = {}, timeoutMs = DEFAULT_TIMEOUT_MS } = call;
    const pairs = Object.entries(query).filter(([, value]) => value !== undefined);
    const signals = call.signal ? [this.signal, call.signal] : [this.signal];
    const request = new AbortController();
    return new Promise((resolve, reject) => {
      const release = (): void => {
        cancelDeadline();
        for (const signal of signals) signal.removeEventListener('abort', cancel);
      };
      const fail = (error: Error): void => {
        release();
        reject(error);
        request.abort();
      };
      const cancel = (): void => fail(new EngineError('transient', 'the call to the engine was cancelled'));
      const cancelDeadline = this.clock.after(timeoutMs, () => fail(noAnswer(timeoutMs)));
      if (signals.some(({ aborted }) => aborted)) return cancel();
      for (const signal of signals) signal.addEventListener('abort', cancel);
      const options = {
        method,
        path: `${this.version ? `/v${this.version}` : ''}${call.path}?`,
        options: { _query: Object.fromEntries(pairs), _body: body },
        file: call.archive,
        authconfig: call.auth,
        statusCodes: SUCCESS,
        isStream,
        hijack,
        abortSignal: request.signal,
      };
      this.modem.dial(options, (error, answer) => {
        if (error) {
          release();
          return reject(translate(error));
        }
        cancelDeadline();
        // Readers get a stream's error by iterating. One that comes before or after that must not end the process.
        if (isStream) (answer as IncomingMessage).on('error', release).on('close', release);
        else release();
        // Aborting a request no longer reaches a socket that was taken over.
        if (hijack) addAbortSignal(request.signal, answer as Duplex);
        resolve(answer);
      });
    });
  }
}
