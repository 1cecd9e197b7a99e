import { z } from 'zod';
import { Availability, Fingerprint, NodeRole } from '../model/node.ts';
import { MAX_REPLICAS } from '../model/spec.ts';
import { BoundPort, Desired } from '../model/task.ts';
import { TASK_STATES } from '../model/task-state.ts';
import { NodeLabels } from '../model/values.ts';
import { LogLine } from '../protocol/messages.ts';
import { ServiceMove, StandbyView } from './volumes.ts';

// The bodies of the HTTPS API, which are also what `--json` prints. The CLI imports only their types.
// Times are RFC 3339. Nothing here carries an environment value.

export const ClusterView = z.object({
  id: z.string(),
  version: z.string(),
  epoch: z.int(),
  managers: z.array(z.string()),
});

/**
 * - `blocked`: the remaining tasks have no node to go to. The old tasks keep serving, and the update resumes when there
 * is room.
 * - `paused`: too many tasks failed. The update resumes at the next deploy.
 */
export const UpdateState = z.enum(['running', 'blocked', 'paused', 'completed']);

export const ServiceView = z.object({
  name: z.string(),
  stack: z.string(),
  mode: z.string(),
  image: z.string(),
  /** The images of the tasks that are up. Left out if they all run `image`. */
  runningImages: z.array(z.string()).optional(),
  /** What `scale` would change, and `start` would run. Null for a global service. */
  replicas: z.int().nullable(),
  /** `berth stop` has stopped it. `desired` is then 0. */
  stopped: z.boolean(),
  desired: z.int(),
  /** Slots whose container is up now, on a node that is answering. */
  running: z.int(),
  labels: z.record(z.string(), z.string()),
  /** As the file asks for them: `8080:80/tcp`, or `80/tcp` where Docker chooses. */
  ports: z.array(z.string()),
  /** Why the service isn't running as desired, if it isn't. */
  reason: z.string().nullable(),
  imageDigest: z.string().nullable(),
  /** The latest update, rollback or rebalance. */
  update: z
    .object({ kind: z.enum(['update', 'rollback', 'rebalance']), state: UpdateState, message: z.string().nullable() })
    .nullable(),
  job: z
    .object({
      schedule: z.string().nullable(),
      /** Left out: UTC. */
      timezone: z.string().optional(),
      nextRunAt: z.string().nullable(),
      /** Completed slots of the latest run. `desired` and `running` count that run's slots too. */
      completed: z.int(),
      /** The result of the latest run that has ended. */
      lastResult: z.enum(['complete', 'failed', 'replaced']).nullable(),
      lastRunAt: z.string().nullable(),
    })
    .nullable(),
  /** Null unless the service asks for a standby, or shares its data with one that does. */
  standby: StandbyView.nullable(),
  /** The move, failover or restore of its data that is under way. */
  move: ServiceMove.nullable(),
});

export const TaskView = z.object({
  id: z.string(),
  service: z.string(),
  stack: z.string(),
  /** A replica number, or the node's name for a global service. */
  slot: z.union([z.int(), z.string()]),
  node: z.string().nullable(),
  image: z.string(),
  desired: Desired,
  state: z.enum([...TASK_STATES, 'unknown']),
  /** The container is running now, and healthy if it has a check. */
  up: z.boolean(),
  reason: z.string().nullable(),
  restarts: z.int(),
  exitCode: z.int().nullable(),
  containerId: z.string().nullable(),
  /** `address` is where the port answers: the host address that it is bound to, or else the node's. */
  ports: z.array(
    BoundPort.extend({
      address: z.string(),
      everyNode: z.boolean().optional(),
      /** With `everyNode`: the first ten nodes that are up and don't answer on this port. */
      exceptOn: z.array(z.string()).optional(),
    }),
  ),
  /** The task's own address on the cluster network. */
  address: z.string().nullable().optional(),
  /** The task's addresses on macvlan, ipvlan and external networks, where the file or the manager chose them. */
  lanAddresses: z.array(z.string()).optional(),
  /** The ids of the devices that the task was given. */
  devices: z.array(z.string()),
  createdAt: z.string(),
});

export const NodeView = z.object({
  name: z.string(),
  id: z.string(),
  hostname: z.string(),
  role: NodeRole,
  address: z.string(),
  agentVersion: z.string(),
  status: z.enum(['ready', 'down']),
  /** Whether the node's agent is answering right now. A node is silent for a while before it counts as down. */
  connected: z.boolean(),
  availability: Availability,
  datacenter: z.string().nullable(),
  class: z.string().nullable(),
  labels: z.record(z.string(), z.string()),
  fingerprint: Fingerprint,
  network: z
    .object({
      /** The node's subnet of the cluster network. */
      subnet: z.string().nullable(),
      /** Why the node's new tasks are not on that network, if they aren't. */
      obstacle: z.string().nullable(),
      /** The cluster's setting. It is `partial` until every link between two nodes is encrypted. */
      encryption: z.enum(['on', 'partial', 'off']),
      /** While encryption is `partial`, the nodes to which this one's traffic is plain. At most 100. */
      plainPeers: z.array(z.string()),
      /** The ready nodes that this one can't reach through the tunnel. At most 100. */
      unreachablePeers: z.array(z.string()),
      /** Those two lists in words, or null if both are empty. */
      problem: z.string().nullable(),
    })
    .optional(),
  /** The tasks that take up room on the node. `reserved` is their total reservation. */
  tasks: z.int(),
  reserved: z.object({ cpus: z.number(), memoryBytes: z.number() }),
});

export const NodeChange = z.strictObject({
  availability: Availability.optional(),
  setLabels: NodeLabels.optional(),
  removeLabels: z.array(z.string()).optional(),
});

/** Without `force`, a change that puts data at risk is answered 428, with its `risks`, and changes nothing. */
export const ForceQuery = z.object({ force: z.stringbool().optional() });

const Replicas = z
  .int('a number of replicas is a whole number')
  .min(0, 'a number of replicas is 0 or more')
  .max(MAX_REPLICAS, { error: () => `a service can have ${MAX_REPLICAS.toLocaleString('en')} replicas at most` });

/** Full service names and their new replica counts. Applied whole or not at all. */
export const ScaleRequest = z.strictObject({ replicas: z.record(z.string(), Replicas) });

/** Stacks or services. Where one of each has a name, `stack/NAME` or `service/NAME` says which is meant. */
export const NamesRequest = z.strictObject({ names: z.array(z.string()).min(1) });

const Action = z.enum(['create', 'update', 'unchanged', 'remove']);

export const RollbackRequest = z.strictObject({
  /** A stack or a service. */
  name: z.string(),
  /** Left out: the latest revision that differs from what is deployed, and that didn't fail. */
  revision: z.int().positive().optional(),
});

export const RebalanceRequest = z.strictObject({
  /** Stacks or services. Left out: all. */
  names: z.array(z.string()).optional(),
});

/** A change whose plan is asked for, with the body that its own route takes. */
export const PlanRequest = z.discriminatedUnion('action', [
  NamesRequest.extend({ action: z.enum(['stop', 'start', 'restart']) }),
  RebalanceRequest.extend({ action: z.literal('update') }),
  ScaleRequest.extend({ action: z.literal('scale') }),
  RollbackRequest.extend({ action: z.literal('rollback') }),
  NodeChange.extend({ action: z.literal('node'), name: z.string() }),
]);

export const Revision = z.object({
  revision: z.int(),
  time: z.string(),
  actor: z.string(),
  /** `deploy`, `restart`, `rollback`, `update`, `automatic update` or `automatic rollback`. */
  cause: z.string(),
  current: z.boolean(),
  services: z.array(
    z.object({
      name: z.string(),
      image: z.string(),
      imageDigest: z.string().nullable(),
      /** Compared with the revision before. */
      action: Action,
      /** The names of the fields that changed. */
      changes: z.array(z.string()),
      /** The service's update was paused or rolled back. */
      failed: z.boolean(),
    }),
  ),
});

/** The answer to a deploy, a scale, a restart, a rollback, a rebalance or a removal. */
export const Applied = z.object({
  services: z.array(z.object({ name: z.string(), action: Action })),
  warnings: z.array(z.string()),
  /** Pass this to the progress route as `since`. A service that a later release has replaced then counts as failed. */
  sequence: z.int().optional(),
  /** The revision that a rollback went back to. */
  revision: z.int().optional(),
});

/** `failed` means that waiting longer is not expected to help. The verdict itself stops nothing. */
export const Verdict = z.enum(['working', 'converged', 'failed']);

export const Progress = z.object({
  /** `working` while any service is; then `failed` if any is. */
  verdict: Verdict,
  services: z.array(
    z.object({
      name: z.string(),
      verdict: Verdict,
      desired: z.int(),
      /** Slots that are up on the current spec, or have completed. */
      running: z.int(),
      /** Slots that are up on an earlier spec, if any are. */
      earlier: z.int().optional(),
      /** What the service is waiting for, or why it failed. */
      message: z.string().nullable(),
      /** The service is stopped or scaled to 0, so nothing of it runs. */
      stopped: z.boolean().optional(),
      /** The task whose log may tell why. */
      failingTaskId: z.string().nullable(),
    }),
  ),
  warnings: z.array(z.string()),
});

const TasksByNode = z.record(z.string(), z.int());

export const Plan = z.object({
  services: z.array(
    z.object({
      name: z.string(),
      action: Action,
      /** A field that may hold a secret has no `from` and `to`. */
      changes: z.array(z.object({ field: z.string(), from: z.string().optional(), to: z.string().optional() })),
      /** Where the service's tasks would be in the end. */
      placed: TasksByNode,
      start: TasksByNode,
      stop: TasksByNode,
      pending: z.int(),
      reason: z.string().nullable(),
    }),
  ),
  warnings: z.array(z.string()),
  /** The revision that a rollback would go back to. */
  revision: z.int().optional(),
  /** Explanations of the placement that are not warnings. */
  notes: z.array(z.string()).optional(),
});

export const Explanation = z.object({
  /** What keeps the service on one node with other services, or apart from them, and how its standby is doing. */
  notes: z.array(z.string()).optional(),
  service: z.string(),
  desired: z.int(),
  running: z.int(),
  pending: z.int(),
  summary: z.string(),
  /** The filters that apply to this service, in the order in which they are checked. */
  filters: z.array(z.string()),
  /** Nodes that give the same answer to "could one more task go here?", those with the fewest objections first. */
  groups: z.array(
    z.object({
      nodes: z.array(z.string()),
      /** The service's tasks on each of them. */
      tasks: z.int(),
      objections: z.array(z.object({ filter: z.string(), message: z.string() })),
    }),
  ),
  /** Tasks that have a node and are not up. */
  troubles: z.array(z.object({ task: z.string(), node: z.string().nullable(), message: z.string() })),
  /** The smallest change that would let a task be placed, when one can't be. */
  fix: z.string().nullable(),
});

export const ClusterEvent = z.object({
  sequence: z.int(),
  time: z.string(),
  /** `node.down`, `service.updated`, `task.failed` and the like. */
  type: z.string(),
  message: z.string(),
  stack: z.string().optional(),
  service: z.string().optional(),
  task: z.string().optional(),
  node: z.string().optional(),
  /** The name of the token that made the change; `NAME#ID` if an earlier token had that name. */
  actor: z.string().optional(),
});

export const LogEntry = z.union([
  LogLine.extend({ task: z.string(), service: z.string(), slot: TaskView.shape.slot, node: z.string() }),
  z.object({ warning: z.string() }),
]);

export const TokenKind = z.enum(['agent', 'manager', 'admin', 'read']);

export const TokenRequest = z.strictObject({
  kind: TokenKind,
  name: z
    .string()
    .regex(/^[\w.@-]{1,63}$/, 'a token name is up to 63 letters, digits and ".@-_"')
    .optional(),
  /** For an agent token: the role of the nodes that join with it. */
  role: NodeRole.optional(),
  /** For an agent token: a node that is gone. The token lets one agent take its place, and no other join. */
  replaces: z.string().max(255).optional(),
  /** Left out: a day for tokens that join a machine, and no end for the others. */
  ttlMs: z
    .int()
    .positive()
    .max(100 * 365 * 86_400_000)
    .optional(),
});

export const TokenView = z.object({
  id: z.string(),
  name: z.string(),
  kind: TokenKind,
  role: NodeRole.nullable(),
  createdAt: z.string(),
  expiresAt: z.string().nullable(),
});

/** The only answer that holds the token itself. */
export const NewToken = TokenView.extend({
  token: z.string(),
  /** With an agent token: the shell line that makes a bare machine a node. */
  command: z.string().optional(),
});

export type ClusterView = z.infer<typeof ClusterView>;
export type ServiceView = z.infer<typeof ServiceView>;
export type TaskView = z.infer<typeof TaskView>;
export type NodeView = z.infer<typeof NodeView>;
export type NodeChange = z.infer<typeof NodeChange>;
export type ScaleRequest = z.infer<typeof ScaleRequest>;
export type PlanRequest = z.infer<typeof PlanRequest>;
export type UpdateState = z.infer<typeof UpdateState>;
export type RollbackRequest = z.infer<typeof RollbackRequest>;
export type RebalanceRequest = z.infer<typeof RebalanceRequest>;
export type Revision = z.infer<typeof Revision>;
export type Applied = z.infer<typeof Applied>;
export type Verdict = z.infer<typeof Verdict>;
export type Progress = z.infer<typeof Progress>;
export type Plan = z.infer<typeof Plan>;
export type Explanation = z.infer<typeof Explanation>;
export type ClusterEvent = z.infer<typeof ClusterEvent>;
export type LogEntry = z.infer<typeof LogEntry>;
export type TokenKind = z.infer<typeof TokenKind>;
export type TokenRequest = z.infer<typeof TokenRequest>;
export type TokenView = z.infer<typeof TokenView>;
export type NewToken = z.infer<typeof NewToken>;
