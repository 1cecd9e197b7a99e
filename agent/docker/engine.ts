// What the reconciler needs of a container engine. docker-engine.ts implements it for Docker, and the simulator fakes
// it.
import type { LanNetwork, NetworkAttachment } from '../../shared/model/network.ts';
import type { Hook } from '../../shared/model/settings.ts';
import type { Assignment, BoundPort, TerminalSize } from '../../shared/model/task.ts';
import type { Copy, ExecCommand } from '../../shared/protocol/exec.ts';
import type { LogLine } from '../../shared/protocol/messages.ts';

export const DEFAULT_GRACE_MS = 10_000;

/** The cluster and node that an engine session works for. The session hides all other containers. */
export interface Owner {
  clusterId: string;
  nodeName: string;
}

/** What the Swarm API shows of a container, before it is cut to the size of a report. */
export interface RawDetails {
  imageId: string;
  labels: [name: string, value: string][];
  exposed: string[];
  addresses: { network: string; address: string; prefix: number }[];
}

/** What the agent knows of one task's container. */
export interface ContainerView {
  id: string;
  /** The name that the container was created with: see `containerName`. */
  name: string;
  /** The service's `container_name`, while the container has been renamed to that. */
  givenName?: string | undefined;
  taskId: string;
  /** A `dead` container can only be removed. */
  status: 'created' | 'running' | 'paused' | 'exited' | 'removing' | 'dead';
  /** Tells one run of the container from the next. */
  startedAt?: string | undefined;
  /** The host's id for the container's first process, while it runs. */
  pid?: number | undefined;
  exitCode?: number | undefined;
  /**
   * The kernel killed a process of this run for lack of memory. That need not be the main process, nor why the run
   * ended.
   */
  outOfMemory?: boolean | undefined;
  /** Undefined if the container has no health check. */
  health?: 'starting' | 'healthy' | 'unhealthy' | undefined;
  /** A lower bound on how long the health checks had been failing at the inspection, not counting `start_period`. */
  failingMs?: number | undefined;
  lastCheck?: { exitCode: number; output: string } | undefined;
  stopGraceMs?: number | undefined;
  ports: BoundPort[];
  networks: string[];
  /** The ids of the containers whose namespaces or volumes this container was created with. */
  borrowed?: string[] | undefined;
  /** The container's writable anonymous volumes, each with its folder on the host. */
  anonymous?: { name: string; target: string; folder: string }[] | undefined;
  /** Only `inspect` gives these. */
  details?: RawDetails | undefined;
  /** The settings that the engine did not apply. Only `create` gives these. */
  warnings?: string[] | undefined;
}

/** A container, Berth's or not, whose namespaces or volumes a task shares. */
export interface Neighbour {
  id: string;
  isRunning: boolean;
  startedAt?: string | undefined;
}

/** How a lifecycle hook (`post_start` or `pre_stop`) ended. */
export interface HookResult {
  exitCode: number;
  output: string;
}

export interface NetworkView {
  id: string;
  name: string;
  isOurs: boolean;
}

/** Generic resources by kind, each as a count or as a list of ids. */
export type DeclaredResources = Record<string, number | string[]>;

/** What the engine contributes to the node's fingerprint. */
export interface EngineFacts {
  version: string;
  os: string;
  arch: string;
  labels: Record<string, string>;
  plugins?: { volume: string[]; network: string[]; log: string[] };
  runtimes?: string[];
  /** The engine's `node-generic-resources`. */
  genericResources?: DeclaredResources;
  insecureRegistries?: string[];
  mirrors?: string[];
  lans?: LanNetwork[];
}

export type EngineStatus = { reachable: true; facts: EngineFacts } | { reachable: false; error: string };

export interface LogQuery {
  follow: boolean;
  tail?: number | undefined;
  /** An RFC 3339 time. Only later lines are given. */
  after?: string | undefined;
}

/**
 * What the reconciler should do about a failure.
 * - `refused`: the engine won't do this for this task. The message says why, in words fit for the user.
 * - `transient`: the task is not at fault. Inspect the container again, and retry.
 * - `held`: starting the task now would put its data at risk. Retry every few seconds.
 * - `image-gone`, `network-gone`: the image or network was removed after the agent saw it.
 */
export type FailureKind = 'refused' | 'transient' | 'held' | 'image-gone' | 'network-gone';

export class EngineError extends Error {
  readonly kind: FailureKind;

  constructor(kind: FailureKind, message: string) {
    super(message);
    this.kind = kind;
  }
}

/** A command that is running in a container, as with `docker exec`. */
export interface RunningCommand {
  /** Output is read from the engine only as fast as the caller takes it. */
  output: AsyncIterable<{ source: 'stdout' | 'stderr'; bytes: Buffer }>;
  /**
   * Resolves when the engine has taken the bytes, or with false if it takes no more input. Wait for one write before
   * the next.
   */
  write(bytes: Buffer): Promise<boolean>;
  endInput(): Promise<void>;
  resize(size: TerminalSize): Promise<void>;
  /** Call this after the output has ended. */
  exitCode(): Promise<number>;
}

/**
 * One connection to an engine, until it is lost. Every call has a deadline, and fails once the session's signal is
 * aborted.
 */
export interface EngineSession {
  facts: EngineFacts;
  /** A `routine` ping only has to find an engine that hangs. Wait for one routine ping before the next. */
  ping(kind?: 'routine'): Promise<void>;
  /** Reads the facts again. `facts` stays as it was when the session began. */
  describe(): Promise<EngineFacts>;
  /**
   * Gives summaries, which lack health, exit code, start time, anonymous volumes and shared containers. `inspect` gives
   * those.
   */
  listContainers(): Promise<ContainerView[]>;
  inspect(name: string): Promise<ContainerView | undefined>;
  /** Finds any of the engine's containers, by name or id. */
  findNeighbour?(name: string): Promise<Neighbour | undefined>;
  create(task: Assignment): Promise<ContainerView>;
  /**
   * First connects the container to the networks that it lacks. With `rejoin`, it reconnects to all of its networks.
   */
  start(task: Assignment, container: ContainerView, rejoin: boolean): Promise<void>;
  /** Uses the signal and the grace period that the container was created with. */
  stop(container: ContainerView): Promise<void>;
  /** Leaves the container's volumes. */
  remove(container: ContainerView): Promise<void>;
  hasImage(image: string, platform?: string): Promise<boolean>;
  pull(image: string, signal: AbortSignal, platform?: string): Promise<void>;
  listNetworks(): Promise<NetworkView[]>;
  ensureNetwork(network: NetworkAttachment, stack: string): Promise<NetworkView>;
  removeNetwork(network: NetworkView): Promise<void>;
  logs(containerId: string, query: LogQuery, signal: AbortSignal): AsyncIterable<LogLine[]>;
  /** Aborting the signal hangs up on the command. */
  exec?(containerId: string, command: ExecCommand, signal: AbortSignal): Promise<RunningCommand>;
  /** Works on a container that has ended too. */
  copy?(containerId: string, copy: Copy, signal: AbortSignal): Promise<RunningCommand>;
  /** Gives undefined if the hook didn't end in time. */
  runHook?(containerId: string, hook: Hook, timeoutMs: number): Promise<HookResult | undefined>;
}

/** Is told of the engine's events. */
export interface EngineWatcher {
  /** The task's container that was created with this name may have changed. */
  changed(name: string, isCreation: boolean): void;
  /** Any container of the engine may have changed. A task's container is reported both ways. */
  neighbourChanged(id: string): void;
  imageDeleted(): void;
  /** A plugin or the engine's settings changed. */
  reconfigured(): void;
  /** The stream of events has ended, so the session is of no more use. */
  lost(cause: string): void;
}

export interface Engine {
  /** Once this resolves, the watcher is told of every change until `lost`. */
  connect(owner: Owner, watcher: EngineWatcher, signal: AbortSignal): Promise<EngineSession>;
}

export function containerName(task: Assignment): string {
  return `${task.service}.${task.slot}.${task.id}`;
}

export function isAlive(container: ContainerView | undefined): boolean {
  return container?.status === 'running' || container?.status === 'paused';
}

export function hasFixedMac(task: Assignment): boolean {
  return Boolean(task.container.settings?.macAddress) || networksOf(task).some(({ macAddress }) => macAddress);
}

/** The Docker networks that a task is attached to. A `network_mode` replaces them all. */
export function networksOf(task: Assignment): NetworkAttachment[] {
  return task.container.networkMode === undefined ? (task.container.networks ?? []) : [];
}
