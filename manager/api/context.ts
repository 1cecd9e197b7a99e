// What the API is made from, and the shape of a route's handler.
import type { IncomingMessage } from 'node:http';
import type { Server } from 'node:https';
import type { Duplex } from 'node:stream';
import type { FastifyInstance, FastifyReply } from 'fastify';
import type { ManagerKeys, ManagerView } from '../../shared/api/managers.ts';
import type {
  AnswerOf,
  BodyOf,
  JsonRoute,
  LineOf,
  LinesRoute,
  ParamsOf,
  QueryOf,
  RouteKey,
} from '../../shared/api/routes.ts';
import type { Node, Token } from '../core/state/records.ts';
import type { Advertised } from '../workers/doctor/address.ts';
import type { WorkerContext } from '../workers/run.ts';
import type { Vault } from '../workers/secrets/vault.ts';
import type { Workers } from '../workers/start.ts';
import type { LineWriter } from '../workers/streaming.ts';
import type { Guard } from './guard/guard.ts';

export type Api = FastifyInstance<Server>;

/** The cluster's managers, as this one knows them. `addresses` and `localTokens` are changed in place. */
export interface Peers {
  /** True on etcd. A cluster on LMDB has exactly one manager. */
  readonly allowsStandbys: boolean;
  /** Every manager's addresses, the leader's first. */
  readonly addresses: string[];
  /** This manager's own addresses. */
  readonly advertised: Advertised;
  /** The admin tokens in the running managers' data directories, by id. */
  readonly localTokens: Map<string, Token>;
  list(): ManagerView[];
  /** Takes a manager that is down off the list. */
  forget(manager: ManagerView): Promise<void>;
}

/** All that routes and sockets may use. Each file picks what it needs. */
export interface ApiParts extends WorkerContext, Workers {
  guard: Guard;
  peers: Peers;
  vault: Vault;
  caHash: string;
  readKeys(): Promise<ManagerKeys>;
}

/** A request whose credential has been checked, and whose parts have been parsed by its route's schemas. */
export interface ApiRequest<Key extends RouteKey> {
  params: ParamsOf<Key>;
  query: QueryOf<Key>;
  body: BodyOf<Key>;
  /** The caller, on a route for tokens. Its `name` is the one to put in the audit trail. */
  token: Token;
  /** The caller, on a route for nodes. */
  node: Node;
  ip: string;
  /** An upload's bytes are read from here. */
  raw: IncomingMessage;
}

/** Writes the lines of a streamed answer. The answer ends when this returns. */
export type LineProducer<Line> = (writer: LineWriter<Line>) => Promise<void>;

/** A route that answers with bytes sends them through `reply` itself. */
type ResultOf<Key extends RouteKey> = Key extends JsonRoute
  ? AnswerOf<Key>
  : Key extends LinesRoute
    ? LineProducer<LineOf<Key>>
    : unknown;

/** A handler for each row of shared/api/routes.ts. Each file in routes/ supplies some of them. */
export type Handlers = {
  [Key in RouteKey]: (request: ApiRequest<Key>, reply: FastifyReply) => ResultOf<Key> | Promise<ResultOf<Key>>;
};

/** Accepts a request for a WebSocket, or throws the refusal. */
export type Upgrade = (request: IncomingMessage, stream: Duplex, head: Buffer) => void;
