import type { ClusterEvent, TokenKind, UpdateState } from '../../../shared/api/schemas.ts';
import type { Availability, NodeFacts, NodeRole, Platform } from '../../../shared/model/node.ts';
import type { ServiceSpec, TaskSpec, UpdateConfig } from '../../../shared/model/spec.ts';
import type { Desired, TaskReport } from '../../../shared/model/task.ts';
import type { ImageRecords } from './images.ts';
import type { NetworkGrant, NetworkRecords } from './network.ts';
import type { PinRecords } from './pins.ts';
import type { FileRecords } from './secrets.ts';
import type { VolumeRecords } from './volumes.ts';

// What the manager stores. A record is never changed in place, so anything derived from one can be cached by identity.
// Times are wall-clock milliseconds; measure from them with `remainingMs`, which copes with a clock that jumps.

/** The state is of an earlier time, and nothing is decided until that is confirmed. */
export interface Hold {
  backupAtMs: number;
  /** The nodes that were up then, and any that has since been found ahead. */
  nodeNames: string[];
  /** Nobody ran `berth restore`: the store was put back from a copy or a snapshot. */
  isFoundBehind?: boolean;
  /** That of a manager which was restored in this one's place. Confirming takes the nodes back from it. */
  epochToPass?: number;
}

/** One manager's spell of leading, and how far the store was when it began. */
export interface TermRecord {
  id: string;
  afterEpoch: number;
  /** The number of the last event before it, and that event's time, or the time of the backup that it began from. */
  afterSequence: number;
  asOfMs: number;
}

export interface Cluster {
  id: string;
  epoch: number;
  /** Set once the CA is safely on disk. */
  caHash?: string;
  /** Set once the key that seals secrets is. */
  sealingKeyHash?: string;
  restored?: Hold | undefined;
  /** Nodes that were away when a restore was confirmed, and have been since. */
  unheardNodeIds?: string[] | undefined;
  /** The latest, oldest first. */
  terms?: TermRecord[];
}

export interface Node extends NodeFacts {
  id: string;
  name: string;
  role: NodeRole;
  labels: Record<string, string>;
  availability: Availability;
  status: 'ready' | 'down';
  agentVersion: string;
  secretHash: string;
  engineLostAtMs?: number;
  /** When its agent said goodbye, until it is back. */
  leftAtMs?: number;
  /** When it was declared down, until it is back. */
  downAtMs?: number;
  /** What its agent was told: it stops fenced tasks after this long without a manager. */
  fenceAfterMs?: number;
}

/** Lets a node that was away when it was removed be told so, rather than run its containers for ever. */
export interface RemovedNode {
  secretHash: string;
  name: string;
  removedAtMs: number;
}

/** One version of what a service's tasks are. It is stored once, however many tasks run it. */
export interface Spec extends TaskSpec {
  /** A hash of all the rest. */
  id: string;
  /** A hash of `container` alone. Specs that share it differ only in where they may run. */
  containerHash: string;
  stack: string;
  service: string;
  /** How often `berth restart` was run. It is part of `containerHash`, which is what makes that replace the tasks. */
  restarts?: number;
}

/** All that a deploy says of one service. */
export interface Release extends ServiceSpec, Pick<Spec, 'restarts'> {}

export interface Failure {
  message: string;
  taskId: string;
}

export interface Update {
  kind: 'update' | 'rollback' | 'rebalance';
  state: UpdateState;
  /** The last release that was rolled out in full, until this one is. */
  from?: Release;
  /** In place of the service's own. */
  config?: UpdateConfig;
  /** The slots whose turn has come, until their monitor period is over. */
  watched: Record<string, { sinceMs: number; upAtMs?: number }>;
  failedSlots: string[];
  /** A task of the new spec has stayed up. */
  isProven?: boolean;
  /** What paused it, or what it is the automatic rollback of. */
  failure?: Failure;
  blockedAtMs?: number;
  /** Why start-first found no room, the first time that it didn't. */
  stopFirst?: string;
}

export interface Job {
  /** The number of the latest run, or 0. */
  run: number;
  /** Earlier runs that are still going. */
  older?: number[];
  /** The latest run's result has been noted. */
  isClosed?: boolean;
  /** The next run begins as soon as the others have stopped. */
  isQueued?: boolean;
  /** The run that `berth restart` asked for. */
  awaitedRun?: number;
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

export interface Service
  extends Pick<ServiceSpec, 'updateConfig' | 'rollbackConfig' | 'schedule' | 'dependsOn' | 'reach' | 'together'> {
  /** `STACK_SERVICE`. */
  name: string;
  stack: string;
  mode: ServiceSpec['mode'];
  replicas: number;
  /** Its file gives a number of replicas, so it doesn't stay with its project. */
  asksForReplicas?: true;
  /** Replica numbers that scaling down left out. The slots are the first `replicas` numbers that aren't here. */
  skippedSlots: number[];
  labels: Record<string, string>;
  spec: Spec;
  /** Some slots may still run an earlier spec, or be watched. */
  updating: boolean;
  /** The latest one. */
  update?: Update;
  job?: Job;
  /** The event sequence at which a user last gave it other tasks to run. */
  releasedAt?: number;
  /** How many slots had no node, or a silent one, before the latest change. */
  excusedSlots?: number;
  /** Tells it from a removed service of the same name. */
  lineage?: string;
}

export interface DeviceGrant {
  id: string;
  /** The index of the spec's request that it answers. Left out: the spec names its path. */
  request?: number;
  /** As they were when it was granted, since an assignment never changes. */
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
  /** What its templates say of its node. */
  node?: { hostname: string; platform?: Platform };
  /** On the cluster network. */
  address?: string;
  network?: NetworkGrant;
}

/** The failures in a row that a task follows in its slot. */
export interface Retry {
  count: number;
  /** The last few nodes that it failed on, the latest last. */
  nodeIds: string[];
  reason: string;
  sinceMs: number;
}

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
  /** The agent's latest report. Until there is one, the manager's own word. */
  status: Omit<TaskReport, 'id'>;
  createdAtMs: number;
  /** When it last came up. */
  upAtMs?: number;
  /** When the scheduler first found no node for it. It is then tried again only when something changes. */
  unplacedAtMs?: number;
  /** The task that was in the slot when this one was made. */
  replaces?: string;
  /** Where it should go, if it fits there. */
  targetNodeId?: string;
  /** It replaces a task that is fine, to even things out. */
  isMove?: boolean;
  /** In a group: how late it was placed among the tasks that go on one node with it. The others follow the latest. */
  unitOrder?: number;
  /** The node that its project left when it was placed. The project's tasks there follow it, up to that serial. */
  projectLeft?: { nodeId: string; lastSerial: number };
  /** It replaces a task that is fine, since the rest of its group or project has gone to another node. */
  followsGroup?: boolean;
  retry?: Retry;
  /** Its service was removed while it had several replicas, so its anonymous volumes pin nothing. */
  wasOneOfSeveral?: true;
  /** Why the manager stopped wanting it. */
  stopReason?: string;
  stoppedAtMs?: number;
  /** It was given up on, and its container is kept for its logs. */
  failed?: boolean;
}

export interface Token {
  id: string;
  name: string;
  /** What its changes are recorded under, if an earlier token had its name. */
  actor?: string;
  kind: TokenKind;
  role?: NodeRole;
  /** The hash of the secret of the node whose place it gives. Its use changes that secret, so it works once. */
  replaces?: string;
  secretHash: string;
  createdAtMs: number;
  expiresAtMs?: number;
}

/**
 * Whether a node's agent is being heard. Never stored, so that an idle cluster writes nothing.
 * `expected`: it has not reported since the manager started or it reconnected, but is taken to be fine.
 */
export type Presence = 'heard' | 'expected' | 'silent';

export interface Records extends FileRecords, ImageRecords, PinRecords, VolumeRecords, NetworkRecords {
  cluster: Cluster;
  spec: Spec;
  node: Node;
  removedNode: RemovedNode;
  service: Service;
  task: Task;
  revision: Revision;
  token: Token;
  event: ClusterEvent;
  /** What was done with a token. It is numbered by itself. */
  audit: ClusterEvent;
}

export type Kind = keyof Records;

export type Change<K extends Kind = Kind> = {
  [Each in K]: { kind: Each; key: string; before: Records[Each] | undefined; after: Records[Each] | undefined };
}[K];
