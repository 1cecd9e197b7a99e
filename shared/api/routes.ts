// The routes of a manager's HTTPS API. The server registers its handlers from this table, the OpenAPI document is made
// from it, and clients are typed by it. Clients import only its types, so that they don't load zod.

import { z } from 'zod';
import { Digest, ImageAnswer, ImageId, ImageQuestion, RegistryLogin } from '../model/image.ts';
import { FloatingAddressRequest, FloatingAddressView, NetworkRequest, NetworkView } from '../model/network.ts';
import { ObjectName, Tree } from '../model/secrets.ts';
import { StackSpec } from '../model/spec.ts';
import { Diagnosis } from '../protocol/doctor.ts';
import { JoinAnswer, JoinRequest } from '../protocol/messages.ts';
import { DataName } from '../protocol/staging.ts';
import { NodeUsage, TaskStats } from '../protocol/usage.ts';
import { Health, ManagerKeys, ManagerView } from './managers.ts';
import { ChannelRequest, ChannelView } from './notifications.ts';
import { OverviewLine } from './overview.ts';
import { RestoreStatus } from './restore.ts';
import {
  Applied,
  ClusterEvent,
  ClusterView,
  Explanation,
  ForceQuery,
  LogEntry,
  NamesRequest,
  NewToken,
  NodeChange,
  NodeView,
  Plan,
  PlanRequest,
  Progress,
  RebalanceRequest,
  Revision,
  RollbackRequest,
  ScaleRequest,
  ServiceView,
  TaskView,
  TokenRequest,
  TokenView,
} from './schemas.ts';
import { LocateRequest, Location, ObjectChange, ObjectRequest, ObjectView } from './secrets.ts';
import { SnapshotList, SnapshotRestoreRequest, SnapshotRun, SnapshotSetup, SnapshotSetupRequest } from './snapshots.ts';
import { Deployed, OutdatedImage, StackView } from './stacks.ts';
import { UpgradeQuery, UpgradeView } from './upgrade.ts';
import { MoveRequest, MoveView, UnpinRequest, VolumeChange, VolumeRequest, VolumeView } from './volumes.ts';

/**
 * Who may call a route.
 * - `read`: a read token or an admin token.
 * - `admin`: an admin token.
 * - `join`: an agent token.
 * - `join-manager`: a manager token.
 * - `node`: an agent, with its node's own secret.
 * - `anyone`: no credential is needed. This is only for a GET that tells nothing about the cluster.
 */
export type Access = 'read' | 'admin' | 'join' | 'join-manager' | 'node' | 'anyone';

export type Method = 'GET' | 'POST' | 'PUT' | 'PATCH' | 'DELETE';

/** One row of the table. A row with neither `answer` nor `lines` answers with bytes. */
export interface Route {
  summary: string;
  access: Access;
  /** The `:name` parts of the path. */
  params?: z.ZodObject;
  query?: z.ZodObject;
  /** A JSON body. */
  body?: z.ZodType;
  /** The body is a stream of bytes, sent as `application/octet-stream`. */
  upload?: true;
  /** The answer is one JSON value. */
  answer?: z.ZodType;
  /** The answer is a stream with one JSON value a line. */
  lines?: z.ZodType;
  /** The media type of an answer that is bytes, for the OpenAPI document. */
  produces?: string;
  /** The route stays open while a restore waits to be confirmed. Every GET does. */
  whileRestoring?: true;
}

const Flag = z.stringbool().optional();
const Count = z.coerce.number().int().nonnegative();
const Stored = z.object({ stored: z.boolean() });
const EventQuery = z.object({
  follow: Flag,
  after: Count.optional(),
  limit: Count.optional(),
  sinceMs: z.coerce.number().optional(),
  /** A stack or a service. */
  of: z.string().optional(),
});
const DeployedQuery = z.object({ of: z.string(), revision: Count.optional() });

const ByName = z.object({ name: z.string() });
const ByObjectName = z.object({ name: ObjectName });
const ByDataName = z.object({ name: DataName });
const ByImageId = z.object({ id: ImageId });
const ByDigest = z.object({ digest: Digest });
const ById = z.object({ id: z.string().max(64) });

export const ROUTES = {
  // The cluster
  'GET /v1/cluster': { summary: 'Show the cluster', access: 'read', answer: ClusterView },
  'GET /v1/openapi.json': { summary: 'This document', access: 'read' },
  'GET /v1/events': {
    summary: 'Recent events, one JSON value a line',
    access: 'read',
    query: EventQuery,
    lines: ClusterEvent,
  },
  'GET /v1/audit': {
    summary: 'Who changed what, one JSON value a line',
    access: 'read',
    query: EventQuery,
    lines: ClusterEvent,
  },

  // Stacks, services and tasks
  'PUT /v1/stacks/:name': {
    summary: 'Deploy a stack',
    access: 'admin',
    params: ByName,
    query: ForceQuery,
    body: StackSpec,
    answer: Applied,
  },
  // Not for read tokens: a plan tells whether a guess at an environment value is right.
  'POST /v1/plan': { summary: 'Tell what deploying a stack would do', access: 'admin', body: StackSpec, answer: Plan },
  'GET /v1/services/:name/why': {
    summary: 'Explain, node by node, where a service fits',
    access: 'read',
    params: ByName,
    answer: Explanation,
  },
  'DELETE /v1/stacks/:name': {
    summary: 'Remove a stack. Its volumes stay',
    access: 'admin',
    params: ByName,
    answer: Applied,
  },
  'POST /v1/scale': {
    summary: 'Set replica counts',
    access: 'admin',
    query: ForceQuery,
    body: ScaleRequest,
    answer: Applied,
  },
  'POST /v1/stop': {
    summary: 'Stop stacks or services, and keep their replica counts, data and logs',
    access: 'admin',
    body: NamesRequest,
    answer: Applied,
  },
  'POST /v1/start': {
    summary: 'Start stacks or services that were stopped',
    access: 'admin',
    query: ForceQuery,
    body: NamesRequest,
    answer: Applied,
  },
  'POST /v1/restart': {
    summary: 'Replace the tasks of stacks or services. A job runs only if it is named',
    access: 'admin',
    body: NamesRequest,
    answer: Applied,
  },
  'POST /v1/update': {
    summary: 'Move services to the images that their tags stand for now',
    access: 'admin',
    body: RebalanceRequest,
    answer: Applied,
  },
  'POST /v1/plan/change': {
    summary: 'Tell what a change to deployed services or to a node would do',
    access: 'admin',
    body: PlanRequest,
    answer: Plan,
  },
  'GET /v1/stacks': { summary: 'List stacks', access: 'read', answer: z.array(StackView) },
  'GET /v1/export': {
    summary: 'A stack or service as a Compose file. Its values are masked for a read token',
    access: 'read',
    query: DeployedQuery,
    answer: Deployed,
  },
  'GET /v1/export/masked': {
    summary: 'A stack or service as a Compose file, with its values masked for every token',
    access: 'read',
    query: DeployedQuery,
    answer: Deployed,
  },
  'GET /v1/outdated': {
    summary: 'List the services whose image has something newer. With refresh, the registries are asked first',
    access: 'read',
    query: z.object({ of: z.string().optional(), refresh: Flag }),
    answer: z.array(OutdatedImage),
  },
  'GET /v1/services': { summary: 'List services', access: 'read', answer: z.array(ServiceView) },
  'GET /v1/tasks': {
    summary: 'List tasks, of a stack or service, or on a node',
    access: 'read',
    query: z.object({ of: z.string().optional(), node: z.string().optional(), all: Flag }),
    answer: z.array(TaskView),
  },
  'GET /v1/progress': {
    summary: 'Tell whether a stack, some services (comma-separated) or a drain has converged',
    access: 'read',
    query: z.object({
      stack: z.string().optional(),
      services: z.string().optional(),
      since: z.coerce.number().optional(),
      node: z.string().optional(),
    }),
    answer: Progress,
  },
  'GET /v1/stacks/:name/history': {
    summary: "A stack's revisions, oldest first",
    access: 'read',
    params: ByName,
    answer: z.array(Revision),
  },
  'POST /v1/rollback': {
    summary: 'Bring a stack or a service back to a revision',
    access: 'admin',
    query: ForceQuery,
    body: RollbackRequest,
    answer: Applied,
  },
  'POST /v1/services/:name/restart': {
    summary: "Replace a service's tasks, or begin a run of a job",
    access: 'admin',
    params: ByName,
    answer: Applied,
  },
  'POST /v1/rebalance': {
    summary: 'Move tasks to even things out',
    access: 'admin',
    body: RebalanceRequest,
    answer: Applied,
  },
  'POST /v1/rebalance/plan': {
    summary: 'Tell what a rebalance would move',
    access: 'admin',
    body: RebalanceRequest,
    answer: Plan,
  },

  // Nodes
  'GET /v1/nodes/:name/drain-plan': {
    summary: 'Tell what draining a node would move',
    access: 'read',
    params: ByName,
    answer: Plan,
  },
  'POST /v1/join': {
    summary: 'Join a node, with an agent token',
    access: 'join',
    whileRestoring: true,
    body: JoinRequest,
    answer: JoinAnswer,
  },
  'GET /v1/nodes': { summary: 'List nodes', access: 'read', answer: z.array(NodeView) },
  'GET /v1/nodes/:name': { summary: 'Show a node', access: 'read', params: ByName, answer: NodeView },
  'PATCH /v1/nodes/:name': {
    summary: "Change a node's labels or availability",
    access: 'admin',
    params: ByName,
    body: NodeChange,
    answer: NodeView,
  },
  'DELETE /v1/nodes/:name': {
    summary: 'Remove a node',
    access: 'admin',
    params: ByName,
    query: z.object({ force: Flag }),
    answer: NodeView,
  },

  // Managers and backups
  'GET /v1/managers': { summary: 'List managers', access: 'read', answer: z.array(ManagerView) },
  'POST /v1/managers/join': {
    summary: "Get the cluster's keys, with a manager token",
    access: 'join-manager',
    whileRestoring: true,
    answer: ManagerKeys,
  },
  'DELETE /v1/managers/:address': {
    summary: 'Stop telling clients of a manager that is gone',
    access: 'admin',
    params: z.object({ address: z.string() }),
    answer: ManagerView,
  },
  'GET /v1/backup': {
    summary: "The cluster's state and keys, not yet encrypted",
    access: 'admin',
    produces: 'application/gzip',
  },
  'GET /v1/restore': { summary: 'Compare the nodes with a restored backup', access: 'read', answer: RestoreStatus },
  'POST /v1/restore/confirm': {
    summary: 'Make the nodes as the restored backup has them',
    access: 'admin',
    whileRestoring: true,
    answer: RestoreStatus,
  },

  // The program, for new machines and for upgrades
  'GET /v1/join.sh': {
    summary: 'The script that makes a bare machine a node. It is the same for every cluster',
    access: 'anyone',
    produces: 'text/plain',
  },
  'GET /v1/join/program': {
    summary: "The manager's own program with its modules, for a machine that is about to join",
    access: 'join',
    produces: 'application/gzip',
  },
  'GET /v1/upgrade': { summary: 'Tell how the upgrade stands', access: 'read', answer: UpgradeView },
  'PUT /v1/upgrade': {
    summary: 'Begin to upgrade the cluster to a package from `npm pack`, sent as application/octet-stream',
    access: 'admin',
    query: UpgradeQuery,
    upload: true,
    answer: UpgradeView,
  },
  'POST /v1/upgrade': {
    summary: "Begin to bring the agents and standbys to the leading manager's version",
    access: 'admin',
    query: UpgradeQuery,
    answer: UpgradeView,
  },
  'GET /v1/upgrade/program': {
    summary: 'For a standby manager: the program that the cluster is being upgraded to',
    access: 'admin',
    produces: 'application/gzip',
  },
  'GET /v1/node/program': {
    summary: 'For an agent: the program that the cluster is being upgraded to',
    access: 'node',
    produces: 'application/gzip',
  },

  // Tokens
  'GET /v1/tokens': { summary: 'List tokens', access: 'admin', answer: z.array(TokenView) },
  'POST /v1/tokens': {
    summary: 'Make a token',
    access: 'admin',
    whileRestoring: true,
    body: TokenRequest,
    answer: NewToken,
  },
  'DELETE /v1/tokens/:name': {
    summary: 'Revoke a token, by id or name',
    access: 'admin',
    whileRestoring: true,
    params: ByName,
    answer: TokenView,
  },

  // Logs
  'GET /v1/logs': {
    summary: 'The logs of a service, stack, task or SERVICE.SLOT, one JSON value a line',
    access: 'read',
    query: z.object({
      of: z.string(),
      follow: Flag,
      tail: Count.optional(),
      sinceMs: z.coerce.number().optional(),
      /** Only the lines that have each of these words, in any case, in their text or their origin. */
      filter: z.string().max(1000).optional(),
    }),
    lines: LogEntry,
  },

  // Secrets, configs and binds
  'GET /v1/secrets': {
    summary: 'List the external secrets, without contents',
    access: 'read',
    answer: z.array(ObjectView),
  },
  'PUT /v1/secrets/:name': {
    summary: 'Create an external secret, or a new version of it',
    access: 'admin',
    params: ByObjectName,
    body: ObjectRequest,
    answer: ObjectChange,
  },
  'DELETE /v1/secrets/:name': {
    summary: 'Remove an external secret that no service uses',
    access: 'admin',
    params: ByObjectName,
    answer: ObjectView,
  },
  'GET /v1/configs': {
    summary: 'List the external configs, without contents',
    access: 'read',
    answer: z.array(ObjectView),
  },
  'PUT /v1/configs/:name': {
    summary: 'Create an external config, or a new version of it',
    access: 'admin',
    params: ByObjectName,
    body: ObjectRequest,
    answer: ObjectChange,
  },
  'DELETE /v1/configs/:name': {
    summary: 'Remove an external config that no service uses',
    access: 'admin',
    params: ByObjectName,
    answer: ObjectView,
  },
  'POST /v1/locate': {
    summary: 'Tell which node the asking machine is',
    access: 'admin',
    body: LocateRequest,
    answer: Location,
  },
  'GET /v1/node/tasks/:id/files/:index': {
    summary: 'For an agent: a secret, config or bind of one of its tasks',
    access: 'node',
    params: z.object({ id: z.string(), index: Count }),
    answer: Tree,
  },

  // Images
  'POST /v1/images/look-up': {
    summary: "Ask registries whether they have a stack's images",
    access: 'admin',
    body: ImageQuestion,
    answer: z.array(ImageAnswer),
  },
  'POST /v1/images/:id/reserve': {
    summary: 'Tell whether the manager has an image, and keep it for the deploy that follows',
    access: 'admin',
    params: ByImageId,
    answer: Stored,
  },
  'POST /v1/layers/:digest/reserve': {
    summary: 'Tell whether the manager has a layer, and keep it for the image that follows',
    access: 'admin',
    params: ByDigest,
    answer: Stored,
  },
  'PUT /v1/layers/:digest': {
    summary: "Send one of an image's layers, plain or under gzip, as application/octet-stream",
    access: 'admin',
    params: ByDigest,
    upload: true,
    answer: Stored,
  },
  'PUT /v1/images/:id': {
    summary:
      'Send an image as `docker save` writes it, as application/octet-stream; layers that the manager has may be left out',
    access: 'admin',
    params: ByImageId,
    upload: true,
    answer: Stored,
  },
  'GET /v1/node/images/:id': {
    summary: "Fetch an image that one of the node's tasks needs, without its first `skip` layers",
    access: 'node',
    params: ByImageId,
    query: z.object({ skip: z.coerce.number().int().min(0).default(0) }),
  },
  'GET /v1/node/images/:id/layers': {
    summary: 'List the layers that such a fetch can leave out, from the lowest up',
    access: 'node',
    params: ByImageId,
    answer: z.object({ diffIds: z.array(z.string()) }),
  },
  'PUT /v1/node/images/:id': {
    summary: 'Send an image that a service runs and the manager lacks',
    access: 'node',
    params: ByImageId,
    upload: true,
    answer: Stored,
  },
  'GET /v1/node/registry-login': {
    summary: "Fetch the login for an image that one of the node's tasks needs, if there is one",
    access: 'node',
    query: z.object({ image: z.string() }),
    answer: z.object({ login: RegistryLogin.optional() }),
  },

  // Volumes
  'POST /v1/volumes/:name/move': {
    summary: 'Begin to move a volume, or tell how that same move stands',
    access: 'admin',
    params: ByDataName,
    query: ForceQuery,
    body: MoveRequest,
    answer: MoveView,
  },
  'DELETE /v1/volumes/:name/move': {
    summary: 'Cancel the move of a volume',
    access: 'admin',
    params: ByDataName,
    answer: MoveView,
  },
  'POST /v1/services/:name/failover': {
    summary: "Begin to make a service's standby copy the live one",
    access: 'admin',
    params: ByName,
    query: ForceQuery,
    answer: MoveView,
  },
  'POST /v1/nodes/:name/empty': {
    summary: 'Drain a node, and begin to move its data to other nodes',
    access: 'admin',
    params: ByName,
    answer: NodeView,
  },
  'PUT /v1/node/leases/:id': {
    summary: 'Renew the lease of a service that has a standby',
    access: 'node',
    params: ById,
    body: z.object({ isRunning: z.boolean() }),
    answer: z.object({ isRenewed: z.boolean() }),
  },
  'GET /v1/volume-moves': { summary: 'List the moves that are under way', access: 'read', answer: z.array(MoveView) },
  'GET /v1/volume-moves/:id': {
    summary: 'Tell how a move stands, or how it ended',
    access: 'read',
    params: ById,
    answer: MoveView,
  },
  'PUT /v1/snapshots/setup': {
    summary: 'Turn snapshots on, or change their repository or schedule',
    access: 'admin',
    body: SnapshotSetupRequest,
    answer: SnapshotSetup,
  },
  'DELETE /v1/snapshots/setup': { summary: 'Turn snapshots off', access: 'admin', answer: SnapshotSetup },
  'GET /v1/snapshots': {
    summary: "List the snapshots, each service's newest, and what is not covered",
    access: 'read',
    query: z.object({ of: z.string().optional() }),
    answer: SnapshotList,
  },
  'POST /v1/snapshots': {
    summary: 'Begin a snapshot of a stack, a service or everything',
    access: 'admin',
    body: z.strictObject({ of: z.string().optional() }),
    answer: SnapshotRun,
  },
  'POST /v1/snapshots/check': { summary: 'Begin to read the repository back', access: 'admin', answer: SnapshotRun },
  'POST /v1/snapshots/restore': {
    summary: "Begin to put a snapshot's data back",
    access: 'admin',
    query: ForceQuery,
    body: SnapshotRestoreRequest,
    answer: SnapshotRun,
  },
  'GET /v1/snapshot-runs/:id': {
    summary: 'Tell how a snapshot, check or restore stands, or how it ended',
    access: 'read',
    params: ById,
    answer: SnapshotRun,
  },
  'PUT /v1/node/volume-transfers/:id': {
    summary: 'Send a volume, as the source of a move',
    access: 'node',
    params: ById,
    upload: true,
    answer: z.object({}),
  },
  'GET /v1/node/volume-transfers/:id': {
    summary: 'Receive a volume as a tar stream, as the target of a move',
    access: 'node',
    params: ById,
  },
  'GET /v1/volumes': {
    summary: 'List volumes; with all, the anonymous ones of tasks too',
    access: 'read',
    query: z.object({ all: Flag }),
    answer: z.array(VolumeView),
  },
  'POST /v1/volumes': { summary: 'Create a volume', access: 'admin', body: VolumeRequest, answer: VolumeChange },
  'POST /v1/unpin': {
    summary: 'Let go of a volume or a bound path on one node, and delete nothing',
    access: 'admin',
    body: UnpinRequest,
    answer: VolumeChange,
  },
  'DELETE /v1/volumes/:name': {
    summary: 'Remove a volume from one node, or give up one whose node is gone',
    access: 'admin',
    params: ByDataName,
    query: z.object({ node: z.string().optional(), forget: Flag }),
    answer: VolumeChange,
  },

  // Networks
  'GET /v1/addresses': { summary: 'List floating addresses', access: 'read', answer: z.array(FloatingAddressView) },
  'POST /v1/addresses': {
    summary: 'Add a floating address, unless something on its LAN has it',
    access: 'admin',
    body: FloatingAddressRequest,
    answer: z.object({ address: z.string(), warnings: z.array(z.string()) }),
  },
  'DELETE /v1/addresses/:address': {
    summary: 'Remove a floating address',
    access: 'admin',
    params: FloatingAddressRequest,
    answer: z.object({ address: z.string(), warnings: z.array(z.string()) }),
  },
  'GET /v1/networks': { summary: 'List cluster networks', access: 'read', answer: z.array(NetworkView) },
  'POST /v1/networks': {
    summary: 'Make a network for stacks to share',
    access: 'admin',
    body: NetworkRequest,
    answer: NetworkView,
  },
  'DELETE /v1/networks/:name': {
    summary: 'Remove a network that is not in use',
    access: 'admin',
    params: ByName,
    answer: NetworkView,
  },
  'GET /v1/network-warnings': {
    summary: 'Say where the services of a stack, one service or all are cut off, or lack a port',
    access: 'read',
    query: z.object({ of: z.string().optional() }),
    answer: z.array(z.string()),
  },

  // Monitoring
  'POST /v1/doctor': { summary: 'Check every node, and the paths between them', access: 'admin', answer: Diagnosis },
  'GET /v1/usage': { summary: 'What each host uses now', access: 'read', answer: z.array(NodeUsage) },
  'GET /v1/stats': {
    summary: 'What each task uses now, of a stack or service, or on a node',
    access: 'read',
    query: z.object({ of: z.string().optional(), node: z.string().optional() }),
    answer: z.array(TaskStats),
  },
  'GET /v1/notifications': { summary: 'List notification channels', access: 'read', answer: z.array(ChannelView) },
  'POST /v1/notifications': {
    summary: 'Add a notification channel',
    access: 'admin',
    body: ChannelRequest,
    answer: ChannelView,
  },
  'POST /v1/notifications/:name/test': {
    summary: 'Send a test message to a channel now',
    access: 'admin',
    params: ByName,
    answer: ChannelView,
  },
  'DELETE /v1/notifications/:name': {
    summary: 'Remove a notification channel',
    access: 'admin',
    params: ByName,
    answer: ChannelView,
  },
  'GET /metrics': { summary: 'Metrics for Prometheus', access: 'read', produces: 'text/plain' },
  'GET /health': { summary: 'Whether this manager works', access: 'anyone', answer: Health },
  'GET /v1/overview': {
    summary: 'Nodes, services and tasks in brief, and then what changes, one JSON value a line',
    access: 'read',
    query: z.object({ follow: Flag }),
    lines: OverviewLine,
  },
} as const satisfies Record<`${Method} /${string}`, Route>;

export type Routes = typeof ROUTES;

/** A route's name, such as `GET /v1/nodes/:name`. */
export type RouteKey = keyof Routes;

type RoutesWith<Field extends keyof Route> = {
  [Key in RouteKey]: Field extends keyof Routes[Key] ? Key : never;
}[RouteKey];

/** The routes that answer with one JSON value. */
export type JsonRoute = RoutesWith<'answer'>;
/** The routes that answer with one JSON value a line. */
export type LinesRoute = RoutesWith<'lines'>;
/** The routes that answer with bytes. */
export type BytesRoute = Exclude<RouteKey, JsonRoute | LinesRoute>;
/** The routes whose body is a stream of bytes. */
export type UploadRoute = RoutesWith<'upload'>;

type Parsed<Key extends RouteKey, Field extends keyof Route> = Key extends unknown
  ? Routes[Key] extends Record<Field, infer Schema>
    ? z.output<Schema>
    : undefined
  : never;

// Each of these is `undefined` for a route that has no such part. A query's flags and counts are booleans and numbers.
export type ParamsOf<Key extends RouteKey> = Parsed<Key, 'params'>;
export type QueryOf<Key extends RouteKey> = Parsed<Key, 'query'>;
export type BodyOf<Key extends RouteKey> = Parsed<Key, 'body'>;
export type AnswerOf<Key extends RouteKey> = Parsed<Key, 'answer'>;
export type LineOf<Key extends RouteKey> = Parsed<Key, 'lines'>;

/** A part of a request: forbidden if the route has none, and optional if all its fields are. */
type Part<Name extends string, Value> = [Value] extends [undefined]
  ? { [_ in Name]?: undefined }
  : Record<never, never> extends Value
    ? { [_ in Name]?: Value }
    : { [_ in Name]: Value };

type BodyPart<Key extends RouteKey> = Key extends UploadRoute
  ? { body: AsyncIterable<Uint8Array> }
  : [BodyOf<Key>] extends [undefined]
    ? { body?: undefined }
    : { body: BodyOf<Key> };

/** What a client gives with a route's name: `{ params, query, body }`. */
export type RequestOf<Key extends RouteKey> = Key extends unknown
  ? Part<'params', ParamsOf<Key>> & Part<'query', QueryOf<Key>> & BodyPart<Key>
  : never;

/**
 * The arguments that follow a route's name in a client's method. The request may be left out if the route needs nothing.
 * `Options` are the client's own, such as a signal:
 *
 *     call<Key extends JsonRoute>(route: Key, ...[request]: RequestArgs<Key>): Promise<AnswerOf<Key>>
 */
export type RequestArgs<Key extends RouteKey, Options = unknown> =
  Record<never, never> extends RequestOf<Key>
    ? [request?: RequestOf<Key> & Options]
    : [request: RequestOf<Key> & Options];
