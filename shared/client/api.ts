// Calls to a manager that are typed from the table of routes, so that a wrong path, body or answer fails to compile.
// Every import is a type: the CLI must not load zod, and the dashboard's page uses this file in a browser.
import type { Readable } from 'node:stream';
import type {
  AnswerOf,
  BytesRoute,
  JsonRoute,
  LineOf,
  LinesRoute,
  Method,
  RequestArgs,
  RouteKey,
  UploadRoute,
} from '../api/routes.ts';
import type { ManagerClient } from './client.ts';

type Values = Record<string, string | number | boolean | undefined>;

/** The parts of a request to any route. `RequestArgs` says which of them a given route takes. */
export interface AnyRequest {
  params?: Values | undefined;
  query?: Values | undefined;
  body?: unknown;
  signal?: AbortSignal | undefined;
}

/** Appends the values that are set as a query string. */
export function withQuery(path: string, query: Values): string {
  const given = Object.entries(query).filter(([, value]) => value !== undefined);
  const search = new URLSearchParams(given.map(([key, value]): [string, string] => [key, String(value)]));
  return given.length === 0 ? path : `${path}?${search}`;
}

/** The method and the URL path for a route, with the parameters filled in and escaped. */
export function requestLine(route: RouteKey, { params = {}, query = {} }: AnyRequest = {}): [Method, string] {
  // The table only takes keys of this form.
  const [method, pattern] = route.split(' ') as [Method, string];
  const path = pattern.replace(/:(\w+)/g, (_, name: string) => encodeURIComponent(String(params[name])));
  return [method, withQuery(path, query)];
}

/** What sends the requests: a ManagerClient, or a wrapper of one. */
export type Transport = Pick<ManagerClient, 'call' | 'lines' | 'open'>;

/** A manager's API, by route: `api.call('GET /v1/nodes/:name', { params: { name } })`. */
export class ManagerApi {
  private readonly transport: Transport;

  constructor(transport: Transport) {
    this.transport = transport;
  }

  /** Calls a route that answers with one JSON value. */
  call<Key extends Exclude<JsonRoute, UploadRoute>>(
    route: Key,
    ...[request]: RequestArgs<Key>
  ): Promise<AnswerOf<Key>> {
    return this.transport.call(...requestLine(route, request), request?.body);
  }

  /** Reads a route that answers with one JSON value a line. */
  lines<Key extends LinesRoute>(
    route: Key,
    ...[request]: RequestArgs<Key, { signal?: AbortSignal }>
  ): AsyncGenerator<LineOf<Key>> {
    const [, path] = requestLine(route, request);
    return this.transport.lines(path, request?.signal);
  }

  /** Reads a route that answers with bytes. */
  download<Key extends BytesRoute>(route: Key, ...[request]: RequestArgs<Key>): Promise<Readable> {
    return this.transport.open(...requestLine(route, request), undefined);
  }

  /** Sends a stream of bytes, with no deadline. The answer is not read. */
  async upload<Key extends UploadRoute>(route: Key, ...[request]: RequestArgs<Key, { body: Readable }>): Promise<void> {
    (await this.transport.open(...requestLine(route, request), request?.body)).resume();
  }
}
