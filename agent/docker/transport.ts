import { Agent, request as httpRequest } from 'node:http';
import { addAbortSignal, Readable } from 'node:stream';
import Modem from 'docker-modem';
import type { Clock } from '../../shared/util/clock.ts';
import { messageOf } from '../../shared/util/errors.ts';
import { hasCode } from '../../shared/util/fs.ts';
import { formatDuration } from '../../shared/util/quantity.ts';
import { withDeadline } from '../../shared/util/wait.ts';
import { EngineError } from './engine.ts';
import { ApiError } from './errors.ts';

const DEFAULT_TIMEOUT_MS = 30_000;
export const PING_TIMEOUT_MS = 8000;
/** Replaces dockerode's lists, in which 304 (the container was started or stopped already) is an error. */
const SUCCESS = { 200: true, 201: true, 204: true, 304: true };

/** What ends a request early. */
export interface RequestLimits {
  /** For a stream, this is the time until it opens. The default is 30 s. */
  timeoutMs?: number | undefined;
  /** Aborting it also closes a stream that is open. */
  signal?: AbortSignal | undefined;
}

function noAnswer(timeoutMs: number): EngineError {
  return new EngineError('transient', `no answer from the engine within ${formatDuration(timeoutMs)}`);
}

/** An error that the engine answered with becomes an ApiError, and a failure to reach it a transient EngineError. */
function translate(error: Error): Error {
  if ('statusCode' in error) {
    return new ApiError(Number(error.statusCode), error.message.replace(/^\(HTTP code \d+\) \S+ - /, '').trim());
  }
  let hint = '';
  if (hasCode(error, 'ENOENT', 'ECONNREFUSED')) hint = '; is Docker installed and running?';
  if (hasCode(error, 'EACCES')) hint = '; run the agent as root or as a member of the group "docker"';
  return new EngineError('transient', messageOf(error) + hint);
}

/**
 * Sends dockerode's requests to one engine, and gives each a deadline, an abort and Berth's errors. That is done here,
 * below dockerode, because it has no deadlines and several of its methods drop their `abortSignal`.
 */
export class Transport {
  private readonly modem: Modem;
  private readonly clock: Clock;
  private readonly signal: AbortSignal;
  private keptAlive: Agent | undefined;

  /** Aborting `signal` ends every request and stream, and fails all later ones. */
  constructor(options: Modem.ConstructorOptions, clock: Clock, signal: AbortSignal) {
    // Each request gets a new connection. An engine that is shutting down accepts none, but still answers on open ones,
    // and there it would show the containers that it is stopping as crashed.
    this.modem = new Modem({ ...options, headers: { Connection: 'close' } });
    this.clock = clock;
    this.signal = signal;
  }

  send(request: Modem.DialOptions, { timeoutMs = DEFAULT_TIMEOUT_MS, signal }: RequestLimits): Promise<object | null> {
    const signals = signal ? [this.signal, signal] : [this.signal];
    const abort = new AbortController();
    return new Promise((resolve, reject) => {
      const release = (): void => {
        cancelDeadline();
        for (const each of signals) each.removeEventListener('abort', cancel);
      };
      const fail = (error: Error): void => {
        release();
        reject(error);
        abort.abort();
      };
      const cancel = (): void => fail(new EngineError('transient', 'the call to the engine was cancelled'));
      const cancelDeadline = this.clock.after(timeoutMs, () => fail(noAnswer(timeoutMs)));
      if (signals.some(({ aborted }) => aborted)) return cancel();
      for (const each of signals) each.addEventListener('abort', cancel);
      this.modem.dial({ ...request, statusCodes: SUCCESS, abortSignal: abort.signal }, (error, answer) => {
        if (error) {
          release();
          return reject(translate(error));
        }
        if (answer instanceof Readable) {
          cancelDeadline();
          // A reader gets the stream's error by iterating. Without this listener, an error before or after that would
          // end the process.
          answer.on('error', release).on('close', release);
          // Aborting the request no longer reaches a hijacked socket.
          if (request.hijack) addAbortSignal(abort.signal, answer);
        } else release();
        resolve(answer);
      });
    });
  }

  /**
   * Pings on a connection that stays open. Throws if the engine hangs. False means that an ordinary ping has to tell.
   * This bypasses dockerode: with its new connection for each, pings took a fifth of an idle agent's CPU time.
   */
  async pingKeptAlive(): Promise<boolean> {
    const socketPath = await (this.modem as Modem & { getSocketPath(): Promise<string> | undefined }).getSocketPath();
    if (!socketPath || this.signal.aborted) return false;
    if (!this.keptAlive) {
      this.keptAlive = new Agent({ keepAlive: true });
      this.signal.addEventListener('abort', () => this.keptAlive?.destroy());
    }
    const ping = (signal: AbortSignal): Promise<boolean> =>
      new Promise((resolve, reject) => {
        httpRequest({ socketPath, agent: this.keptAlive, method: 'HEAD', path: '/_ping', signal })
          .on('response', (answer) => answer.resume().on('close', () => resolve(answer.statusCode === 200)))
          .on('error', () => (signal.aborted ? reject(noAnswer(PING_TIMEOUT_MS)) : resolve(false)))
          .end();
      });
    return withDeadline(this.clock, PING_TIMEOUT_MS, ping);
  }
}
