import type { IncomingMessage } from 'node:http';
import type { Readable } from 'node:stream';
import type { Credential } from '../../shared/api/token.ts';
import { ManagerClient, type Method } from '../../shared/client/client.ts';
import { Unreachable } from '../../shared/client/dial.ts';
import { sameContent } from '../../shared/util/canonical.ts';
import { Refusal } from '../../shared/util/errors.ts';
import { hasCode } from '../../shared/util/fs.ts';

export type Query = Record<string, string | number | boolean | undefined>;

export function withQuery(path: string, query: Query): string {
  const given = Object.entries(query).filter(([, value]) => value !== undefined);
  const search = new URLSearchParams(given.map(([key, value]): [string, string] => [key, String(value)]));
  return given.length === 0 ? path : `${path}?${search}`;
}

type Collection = 'stacks' | 'services' | 'nodes' | 'tokens' | 'volumes' | 'networks';

export function pathOf(collection: Collection, name: string): string {
  return `/v1/${collection}/${encodeURIComponent(name)}`;
}

/** Whether this is how a manager that is restarting fails. */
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

export interface ClusterListener {
  notice?(message: string): void;
  /** A manager has named others that the credential lacks. This is the whole list. */
  learnt?(credential: Credential, managers: string[]): void;
  /** Before each request that may change something. */
  changing?(credential: Credential): void;
}

/** The manager's API, through a credential that can change: a manager writes a new local token at each start. */
export class Cluster {
  private readonly findCredential: () => Promise<Credential>;
  private current: { credential: Credential; client: ManagerClient } | undefined;
  private readonly listener: ClusterListener;
  private closed = false;

  constructor(findCredential: () => Promise<Credential>, listener: ClusterListener = {}) {
    this.findCredential = findCredential;
    this.listener = listener;
  }

  async call<Answer>(method: Method, path: string, body?: unknown): Promise<Answer> {
    const client = await this.client(method);
    try {
      return await client.call<Answer>(method, path, body);
    } catch (error) {
      if (!(await this.mayRepeat(client, error))) throw error;
      return (await this.client()).call<Answer>(method, path, body);
    }
  }

  /** Puts bytes, for as long as that takes. It can't be repeated, so it goes after a call that took up the credential. */
  async send(path: string, bytes: Readable): Promise<void> {
    (await (await this.client('PUT')).open('PUT', path, bytes)).resume();
  }

  async *lines<Line>(path: string, signal?: AbortSignal): AsyncGenerator<Line> {
    const client = await this.client();
    try {
      yield* client.lines<Line>(path, signal);
    } catch (error) {
      if (signal?.aborted) return;
      if (!(await this.mayRepeat(client, error))) throw error;
      yield* (await this.client()).lines<Line>(path, signal);
    }
  }

  /** For an answer that isn't JSON, or that is passed on as it comes. */
  async open(method: Method, path: string, body?: unknown, signal?: AbortSignal): Promise<IncomingMessage> {
    const client = await this.client(method);
    try {
      return await client.open(method, path, body, signal);
    } catch (error) {
      if (signal?.aborted || !(await this.mayRepeat(client, error))) throw error;
      return (await this.client()).open(method, path, body, signal);
    }
  }

  /** The credential with the leader's address alone, for a connection that is made without this client. */
  async leader(): Promise<Credential> {
    await this.call('GET', '/v1/cluster');
    const { credential, client } = this.current as NonNullable<Cluster['current']>;
    return { ...credential, managers: client.address ? [client.address] : credential.managers };
  }

  /** Calls under way and later ones fail, and not as an outage, so whatever waits on the cluster ends. */
  close(): void {
    this.closed = true;
    this.current?.client.close();
  }

  private checkOpen(): void {
    if (this.closed) throw new Error('stopped');
  }

  private async client(method: Method = 'GET'): Promise<ManagerClient> {
    this.checkOpen();
    const credential = this.current?.credential ?? (await this.findCredential());
    if (method !== 'GET') this.listener.changing?.(credential);
    return this.current?.client ?? this.adopt(credential);
  }

  private adopt(credential: Credential): ManagerClient {
    if (this.current && sameContent(credential, this.current.credential)) return this.current.client;
    this.current?.client.close();
    const client = new ManagerClient(credential, {
      learnt: (managers) => this.listener.learnt?.(credential, managers),
      notice: (message) => this.listener.notice?.(message),
    });
    this.current = { credential, client };
    return this.current.client;
  }

  /** Takes up a newer credential. Only a request that was turned away is repeated: an unanswered one may have counted. */
  private async mayRepeat(failed: ManagerClient, error: unknown): Promise<boolean> {
    this.checkOpen();
    const unauthorized = isUnauthorized(error);
    if (!unauthorized && !isOutage(error)) return false;
    // A manager that is down may have no token on disk. The first error says more than that does.
    const credential = await this.findCredential().catch(() => undefined);
    return credential !== undefined && this.adopt(credential) !== failed && unauthorized;
  }
}
