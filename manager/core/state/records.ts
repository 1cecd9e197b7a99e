import type { ClusterEvent, TokenKind, UpdateState } from '../../../shared/api/schemas.ts';
import type { UpgradeView } from '../../../shared/api/upgrade.ts';
import type { Availability, NodeFacts, NodeRole, Platform } from '../../../shared/model/node.ts';
import type { ServiceSpec, TaskSpec, UpdateConfig } from '../../../shared/model/spec.ts';
import type { Attach, Desired, TaskReport } from '../../../shared/model/task.ts';
import type { UpgradeOrder } from '../../../shared/protocol/upgrade.ts';
import type { ImageRecords } from './images.ts';
import type { NetworkGrant, NetworkRecords } from './network.ts';
import type { NotificationRecords } from './notifications.ts';
import type { PinRecords } from './pins.ts';
import type { FileRecords } from './secrets.ts';
import type { SnapshotRecords } from './snapshots.ts';
import type { VolumeRecords } from './volumes.ts';

// The records that the manager stores. Their fields are the stored format, so they can't be renamed.
// A record is never changed in place, so anything derived from one can be cached by identity.
// Times are wall-clock milliseconds; measure from them with `remainingMs`, which copes with a clock that jumps.

/** Set while the state may be older than the nodes, as after a restore. Nothing is decided until it is confirmed. */
export interface Hold {
  backupAtMs: number;
  /** The nodes that were up at `backupAtMs`, and any that has since been found ahead of the state. */
  nodeNames: string[];
  /** Nobody ran `berth restore`: the store was put back from a copy or a snapshot. */
  isFoundBehind?: boolean;
  /** The epoch of a manager that was restored in this one's place. Confirming passes it, to take the nodes back. */
  epochToPass?: number;
}

/** One term of a leading manager, and how far the store had got when the term began. */
export interface TermRecord {
  id: string;
  afterEpoch: number;
  /** The sequence and time of the last event before the term. A term that began from a backup has the backup's time. */
  afterSequence: number;
  asOfMs: number;
}

/** The cluster's own record. There is exactly one. */
export interface Cluster {
  id: string;
  /** Raised at each start of a manager. Agents refuse assignments below the highest epoch that they have seen. */
  epoch: number;
  /** Set once the CA is safely on disk. */
  caHash?: string;
  /** Set once the key that seals secrets is safely on disk. */
  sealingKeyHash?: string;
  restored?: Hold | undefined;
  /** The nodes that were away when a restore was confirmed, and have not connected since. */
  unheardNodeIds?: string[] | undefined;
  /** The most recent terms, oldest first. */
  terms?: TermRecord[];
  /** The latest `berth upgrade`. */
  upgrade?: Upgrade;
}

/** A daemon that an upgrade restarts: a manager by its first address, or a node's agent by the node's id. */
export interface UpgradeTarget {
  kind: 'manager' | 'node';
  id: string;
}

/** Its `programId` is the copy that was sent to the leader, and is unset if the leader ran that version already. */
export interface Upgrade extends UpgradeOrder {
  backup?: UpgradeView['backup'] | undefined;
  /** The daemons that are still to be upgraded, in order. One that is later put back by hand is left alone. */
  waiting: UpgradeTarget[];
  /** The one of them that has been told to upgrade itself. With a `failure`, the one that failed. */
  current?: UpgradeTarget | undefined;
  /** Why the upgrade has stopped. */
  failure?: string | undefined;
}

/** A host that has joined the cluster: what its agent reported, and what users set. */
export interface Node extends NodeFacts {
  id: string;
  name: string;
  role: NodeRole;
  labels: Record<string, string>;
  availability: Availability;
  status: 'ready' | 'down';
  agentVersion: string;
  secretHash: string;
  /** When the agent reported that it can't reach Docker. Cleared when it can again. */
  engineLostAtMs?: number;
  /** When the agent said goodbye. Cleared when it is back. */
  leftAtMs?: number;
  /** When the node was declared down. Cleared when it is back. */
  downAtMs?: number;
  /** The agent was told to stop its fenced tasks after this long without a manager. */
  fenceAfterMs?: number;
}

/**
 * Remembers a removed node, so that one which was away is told of its removal and doesn't run its containers for ever.
 */
export interface RemovedNode {
  secretHash: string;
  name: string;
  removedAtMs: number;
}

/** One version of what a service's tasks are. It is stored once, however many tasks run it. */
export interface Spec extends TaskSpec {
  /** A hash of all the other fields. */
  id: string;
  /** A hash of `container` alone. Specs that share it differ only in where they may run. */
  containerHash: string;
  stack: string;
  service: string;
  /** How often `berth restart` was run. It counts towards `containerHash`, so that a restart replaces the tasks. */
  restarts?: number;
}

/** All that a deploy says of one service. */
export interface Release extends ServiceSpec, Pick<Spec, 'restarts'> {}

/** Why an update failed, and the task that showed it. */
export interface Failure {
  message: string;
  taskId: string;
}

/** The progress of a rolling update, a rollback or a rebalance. */
export interface Update {
  kind: 'update' | 'rollback' | 'rebalance';
  state: UpdateState;
  /** The release to roll back to: the last that was rolled out in full. Cleared when this update completes. */
  from?: Release;
  /** Used in place of the service's own settings. An automatic rollback takes it from the release that failed. */
  config?: UpdateConfig;
  /** The slots that have been given their turn to switch, until their monitor period is over. */
  watched: Record<string, { sinceMs: number; upAtMs?: number }>;
  failedSlots: string[];
  /** A task of the new spec has stayed up. */
  isProven?: boolean;
  /** The failure that paused the update, or that caused this automatic rollback. */
  failure?: Failure;
  blockedAtMs?: number;
  /** Why start-first had to fall back to stop-first, the first time that it did. */
  stopFirst?: string;
}

/** The runs of a service whose mode is a job. */
export interface Job {
  /** The number of the latest run, or 0. */
  run: number;
  /** The numbers of earlier runs that are still going. */
  older?: number[];
  /** The latest run's result has been recorded. */
  isClosed?: boolean;
  /** The next run begins as soon as the tasks of earlier runs have stopped. */
  isQueued?: boolean;
  /** The run that `berth restart` asked for. */
  awaitedRun?: number;
  /** When the schedule is next due. */
  nextAtMs?: number;
  last?: { result: 'complete' | 'failed' | 'replaced'; atMs: number };
}

/** A stack as one change left it. */
export interface Revision {
  stack: string;
  number: number;
  atMs: number;
  cause: string;
  actor: string;
  releases: Release[];
  /** The releases whose update was paused or rolled back. */
  failed: string[];
}

/** One service of a stack: its current release, and the progress of its update or job. */
export interface Service
  extends Pick<
    ServiceSpec,
    | 'updateConfig'
    | 'rollbackConfig'
    | 'schedule'
    | 'dependsOn'
    | 'reach'
    | 'together'
    | 'autoUpdate'
    | 'snapshot'
    | 'standby'
  > {
  /** `STACK_SERVICE`. */
  name: string;
  stack: string;
  mode: ServiceSpec['mode'];
  replicas: number;
  /** The Compose file gives a number of replicas, so the service spreads and doesn't stay with its project. */
  asksForReplicas?: true;
  /** Replica numbers that scaling down left out. The slots are the first `replicas` numbers that aren't here. */
  skippedSlots: number[];
  labels: Record<string, string>;
  spec: Spec;
  /** Some slots may still run an earlier spec, or still be in their monitor period. */
  updating: boolean;
  /** The latest update, finished or not. */
  update?: Update;
  job?: Job;
  /** The event sequence at which a user last changed what the service's tasks run. */
  releasedAt?: number;
  /** How many slots had no node, or a silent one, before the latest change. */
  excusedSlots?: number;
  /** When `berth stop` stopped the service. It has no tasks until `berth start`, whatever is deployed meanwhile. */
  stoppedAtMs?: number | undefined;
  /** Tells this service from a removed one of the same name. */
  lineage?: string;
}

/** A device that the scheduler gave to a task. */
export interface DeviceGrant {
  id: string;
  /** The index of the device request that this answers. Unset if the spec names the device's path. */
  request?: number;
  /** Set in place of `request` for a generic resource that has an id. */
  resource?: { kind: string; id: string };
  /** The device's paths when it was granted. They are copied here because an assignment must never change. */
  paths?: string[];
  isNvidiaGpu?: boolean;
}

/** What the scheduler chose for a task, besides its node. */
export interface Grants {
  /** One for each of the spec's port ranges, in order. */
  hostPorts?: number[];
  devices?: DeviceGrant[];
  /** The path of each host volume, by its name. */
  hostVolumes?: Record<string, string>;
  /** The node's values for the task's templates, fixed at placement. */
  node?: { hostname: string; platform?: Platform };
  /** The task's address on the cluster network. */
  address?: string;
  network?: NetworkGrant;
}

/** The consecutive failures that came before a task in its slot. */
export interface Retry {
  count: number;
  /** The last few nodes on which the slot failed, the latest last. */
  nodeIds: string[];
  reason: string;
  sinceMs: number;
}

/** What sets the task of `berth run` apart. No service has the name in its spec, so nothing replaces or counts it. */
export interface OneOff {
  /** The service and the replica number whose data it uses. */
  service: string;
  slot: string;
  /** The slot had no container when this began. Whatever this runs, the slot waits for it before it uses the data. */
  isAlone: boolean;
  /** The targets of the mounts that were made read-only, because another container writes to a database there. */
  readOnly?: string[];
  attach: Attach;
}

/** One placement of one replica on one node. */
export interface Task {
  id: string;
  /** Orders tasks by age, whatever the clock does. */
  serial: number;
  spec: Spec;
  /** A replica number, or the node's id for a global service. In a job, `-` and the run follow. */
  slot: string;
  run?: number;
  nodeId?: string;
  grants?: Grants;
  desired: Desired;
  /** The agent's latest report. Until the first one, the manager sets the state itself. */
  status: Omit<TaskReport, 'id'>;
  createdAtMs: number;
  /** When the task last came up. */
  upAtMs?: number;
  /** When the scheduler first found no node for the task. It is then tried again only when something changes. */
  unplacedAtMs?: number;
  /** The id of the task that was in the slot when this one was made. */
  replaces?: string;
  /** The node that the task should go to, if it fits there. */
  targetNodeId?: string;
  /** The task replaces a healthy one, for a rebalance. */
  isMove?: boolean;
  /** In a group: the order in which the instance's tasks were placed. The others follow the one that was placed last. */
  unitOrder?: number;
  /**
   * The node that the task's project left when the task was placed. The project's tasks there follow, up to
   * `lastSerial`.
   */
  projectLeft?: { nodeId: string; lastSerial: number };
  /** The task replaces a healthy one, because the rest of its group or project has moved to another node. */
  followsGroup?: boolean;
  retry?: Retry;
  /** The service was removed while it had several replicas, so the task's anonymous volumes pin nothing. */
  wasOneOfSeveral?: true;
  /** Why the manager stopped the task. */
  stopReason?: string;
  stoppedAtMs?: number;
  /** The manager gave up on the task. Its container is kept for its logs. */
  failed?: boolean;
  /** `berth stop` stopped the task. Its container is kept for its logs, and the slot's next task prefers its node. */
  wasStopped?: true;
  oneOff?: OneOff;
}

/** A credential for a user, or for joining a node. */
export interface Token {
  id: string;
  name: string;
  /** The name that the audit trail uses for this token, if an earlier token had the same `name`. */
  actor?: string;
  kind: TokenKind;
  role?: NodeRole;
  /**
   * For a token that replaces a node's agent: the hash of that node's secret. Using the token changes the secret, so it
   * works once.
   */
  replaces?: string;
  secretHash: string;
  createdAtMs: number;
  expiresAtMs?: number;
}

/**
 * Whether a node's agent is being heard. It is never stored, so that an idle cluster writes nothing.
 * `expected` means that the agent has not reported since it or the manager restarted, but is assumed to be fine.
 */
export type Presence = 'heard' | 'expected' | 'silent';

/** Every kind of record. A kind's name is part of its stored keys. */
export interface Records
  extends FileRecords,
    ImageRecords,
    PinRecords,
    VolumeRecords,
    NetworkRecords,
    NotificationRecords,
    SnapshotRecords {
  cluster: Cluster;
  spec: Spec;
  node: Node;
  removedNode: RemovedNode;
  service: Service;
  task: Task;
  revision: Revision;
  token: Token;
  event: ClusterEvent;
  /** The audit trail: what was done with a token. Its entries are numbered separately from the events. */
  audit: ClusterEvent;
}

export type Kind = keyof Records;

/** One write to one record. `before` is unset for a new record, and `after` for a deleted one. */
export type Change<K extends Kind = Kind> = {
  [Each in K]: { kind: Each; key: string; before: Records[Each] | undefined; after: Records[Each] | undefined };
}[K];
