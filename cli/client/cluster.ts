import type { IncomingMessage } from 'node:http';
import { Readable } from 'node:stream';
import type { Method } from '../../shared/api/routes.ts';
import type { Credential } from '../../shared/api/token.ts';
import { ManagerApi, type Transport } from '../../shared/client/api.ts';
import { ManagerClient } from '../../shared/client/client.ts';
import { Unreachable } from '../../shared/client/dial.ts';
import { sameContent } from '../../shared/util/canonical.ts';
import { Refusal } from '../../shared/util/errors.ts';
import { hasCode } from '../../shared/util/fs.ts';
import { VERSION } from '../../shared/util/version.ts';

/** How a manager refuses a route or a field that it doesn't know. */
const UNKNOWN_TO_MANAGER = /this manager \((.+?)\) has no such (?:route|field)/;

/** Whether a request failed in one of the ways that it does while the manager is restarting. */
export function isOutage(error: unknown): boolean {
  return (
    error instanceof Unreachable ||
    (error instanceof Refusal && error.code === 'unavailable') ||
    hasCode(error, 'ECONNRESET')
  );
}

export function isUnauthorized(error: unknown): boolean {
  return error instanceof Refusal && error.code === 'unauthorized';
}

/** Adds the next step to the error of a manager that is too old for a command. No command has a fallback for one. */
export function explainOldManager(error: unknown): unknown {
  if (!(error instanceof Error)) return error;
  const [, version = VERSION] = UNKNOWN_TO_MANAGER.exec(error.message) ?? [];
  if (version !== VERSION)
    error.message += `\nThe manager is too old for this command. Upgrade it to ${VERSION}, the version of this berth; docs/upgrades.md has the steps.`;
  return error;
}

export interface ClusterListener {
  /** Called with a warning that the manager attached to its answer. */
  notice?(message: string): void;
  /** Called with the whole list of managers, when an answer names one that the credential lacks. */
  learnt?(credential: Credential, managers: string[]): void;
  /** Called before each request that may change something. */
  changing?(credential: Credential): void;
}

interface Connection {
  credential: Credential;
  client: ManagerClient;
}

/**
 * A ManagerClient whose credential is looked up at the first request, and again after a failure. The credential can
 * change, because a manager writes a new local token each time that it starts. Commands use it through `api`.
 */
export class Cluster implements Transport {
  readonly api: ManagerApi = new ManagerApi(this);
  private readonly findCredential: () => Promise<Credential>;
  private readonly listener: ClusterListener;
  private current: Connection | undefined;
  private closed = false;

  constructor(findCredential: () => Promise<Credential>, listener: ClusterListener = {}) {
    this.findCredential = findCredential;
    this.listener = listener;
  }

  call<Answer>(method: Method, path: string, body?: unknown): Promise<Answer> {
    return this.withClient(method, (client) => client.call<Answer>(method, path, body));
  }

  async open(method: Method, path: string, body?: unknown, signal?: AbortSignal): Promise<IncomingMessage> {
    const send = (client: ManagerClient): Promise<IncomingMessage> => client.open(method, path, body, signal);
    // A stream can't be sent twice, so an upload relies on an earlier call to have found a valid credential.
    return body instanceof Readable ? send((await this.connect(method)).client) : this.withClient(method, send, signal);
  }

  async *lines<Line>(path: string, signal?: AbortSignal): AsyncGenerator<Line> {
    const { client } = await this.connect();
    try {
      yield* client.lines<Line>(path, signal);
    } catch (error) {
      if (!signal?.aborted) yield* (await this.clientForRetry(client, error)).lines<Line>(path, signal);
    }
  }

  /** The credential with only the leader's address, for a connection that is made without this client. */
  async leader(): Promise<Credential> {
    await this.api.call('GET /v1/cluster');
    const { credential, client } = await this.connect();
    return { ...credential, managers: client.address ? [client.address] : credential.managers };
  }

  /** Makes current and later requests fail. The error is not an outage, so commands that retry outages stop too. */
  close(): void {
    this.closed = true;
    this.current?.client.close();
  }

  private checkOpen(): void {
    if (this.closed) throw new Error('stopped');
  }

  private async withClient<Result>(
    method: Method,
    send: (client: ManagerClient) => Promise<Result>,
    signal?: AbortSignal,
  ): Promise<Result> {
    const { client } = await this.connect(method);
    try {
      return await send(client);
    } catch (error) {
      if (signal?.aborted) throw error;
      return send(await this.clientForRetry(client, error));
    }
  }

  private async connect(method: Method = 'GET'): Promise<Connection> {
    this.checkOpen();
    const credential = this.current?.credential ?? (await this.findCredential());
    if (method !== 'GET') this.listener.changing?.(credential);
    return this.current ?? this.use(credential);
  }

  private use(credential: Credential): Connection {
    if (this.current && sameContent(credential, this.current.credential)) return this.current;
    this.current?.client.close();
    const client = new ManagerClient(credential, {
      learnt: (managers) => this.listener.learnt?.(credential, managers),
      notice: (message) => this.listener.notice?.(message),
    });
    this.current = { credential, client };
    return this.current;
  }

  /**
   * Looks for a newer credential after a failure, and throws `error` unless the request can be repeated with one. Only
   * an unauthorized request is repeated, because an unanswered one may have taken effect.
   */
  private async clientForRetry(failed: ManagerClient, error: unknown): Promise<ManagerClient> {
    this.checkOpen();
    if (!isUnauthorized(error) && !isOutage(error)) throw explainOldManager(error);
    // A manager that is down may have no token on disk. The request's own error is more useful than that one.
    const credential = await this.findCredential().catch(() => undefined);
    this.checkOpen();
    const client = credential && this.use(credential).client;
    if (!client || client === failed || !isUnauthorized(error)) throw error;
    return client;
  }
}
