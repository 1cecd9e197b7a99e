import type { LanNetwork, NetworkAttachment } from '../../shared/model/network.ts';
import type { Hook } from '../../shared/model/settings.ts';
import type { Assignment, BoundPort } from '../../shared/model/task.ts';
import type { ExecCommand, TerminalSize } from '../../shared/protocol/exec.ts';
import type { LogLine } from '../../shared/protocol/messages.ts';

export const DEFAULT_GRACE_MS = 10_000;

/** Whose containers and networks an engine session shows. It hides all others. */
export interface Owner {
  clusterId: string;
  nodeName: string;
}

export interface ContainerView {
  id: string;
  /** The one that it was created under, by `containerName`. */
  name: string;
  /** Its service's `container_name`, while it has that instead. */
  givenName?: string | undefined;
  taskId: string;
  /** `dead` can only be removed. */
  status: 'created' | 'running' | 'paused' | 'exited' | 'removing' | 'dead';
  /** Differs from one run to the next. */
  startedAt?: string | undefined;
  exitCode?: number | undefined;
  /** The kernel killed a process of this run for memory: not always its first, and perhaps long before it ended. */
  outOfMemory?: boolean | undefined;
  /** Left out: it has no check. */
  health?: 'starting' | 'healthy' | 'unhealthy' | undefined;
  /** At least how long its checks had failed in a row when it was inspected, not counting its `start_period`. */
  failingMs?: number | undefined;
  lastCheck?: { exitCode: number; output: string } | undefined;
  stopGraceMs?: number | undefined;
  ports: BoundPort[];
  networks: string[];
  /** The ids of the containers whose namespaces or volumes it was made with. */
  borrowed?: string[] | undefined;
  /** The anonymous volumes that it can write to, each with its folder on the host. */
  anonymous?: { name: string; target: string; folder: string }[] | undefined;
  /** From `create` alone: what the engine has left out. */
  warnings?: string[] | undefined;
}

/** A container, ours or not, that a task shares something with. */
export interface Neighbour {
  id: string;
  isRunning: boolean;
  startedAt?: string | undefined;
}

export interface HookResult {
  exitCode: number;
  output: string;
}

export interface NetworkView {
  id: string;
  name: string;
  isOurs: boolean;
}

export interface EngineFacts {
  version: string;
  os: string;
  arch: string;
  labels: Record<string, string>;
  plugins?: { volume: string[]; network: string[]; log: string[] };
  runtimes?: string[];
  insecureRegistries?: string[];
  mirrors?: string[];
  lans?: LanNetwork[];
}

export type EngineStatus = { reachable: true; facts: EngineFacts } | { reachable: false; error: string };

export interface LogQuery {
  follow: boolean;
  tail?: number | undefined;
  /** RFC 3339. Lines of this time and before are left out. */
  after?: string | undefined;
}

/**
 * - `refused`: the engine won't do this for this task, and the message says why in words fit for the user.
 * - `transient`: no fault of the task's. Look again, and retry.
 * - `held`: starting it now would put its data at risk. It is tried again every few seconds.
 * - `image-gone`, `network-gone`: it was removed after the agent saw it.
 */
export type FailureKind = 'refused' | 'transient' | 'held' | 'image-gone' | 'network-gone';

export class EngineError extends Error {
  readonly kind: FailureKind;

  constructor(kind: FailureKind, message: string) {
    super(message);
    this.kind = kind;
  }
}

/** A command in a container. */
export interface RunningCommand {
  /** It is read from the engine only as fast as it is taken. */
  output: AsyncIterable<{ source: 'stdout' | 'stderr'; bytes: Buffer }>;
  /** One at a time. Resolves when the engine has taken them, or with false if it takes no more. */
  write(bytes: Buffer): Promise<boolean>;
  endInput(): Promise<void>;
  resize(size: TerminalSize): Promise<void>;
  /** To be asked once the output has ended. */
  exitCode(): Promise<number>;
}

/** One spell of contact with an engine. Every call has a deadline, and fails once the session's signal is aborted. */
export interface EngineSession {
  facts: EngineFacts;
  /** A `routine` one only has to find an engine that hangs. They come one at a time. */
  ping(kind?: 'routine'): Promise<void>;
  /** The facts as they are now. */
  describe(): Promise<EngineFacts>;
  /** Sketches only: they lack health, exit code, start time, anonymous volumes and what is borrowed. */
  listContainers(): Promise<ContainerView[]>;
  inspect(name: string): Promise<ContainerView | undefined>;
  /** By name or id, among all of the engine's containers. */
  findNeighbour?(name: string): Promise<Neighbour | undefined>;
  create(task: Assignment): Promise<ContainerView>;
  /** Joins the networks that the container lacks first, or with `rejoin` all of them anew. */
  start(task: Assignment, container: ContainerView, rejoin: boolean): Promise<void>;
  /** With the signal and grace that it was created with. */
  stop(container: ContainerView): Promise<void>;
  /** Leaves its volumes. */
  remove(container: ContainerView): Promise<void>;
  hasImage(image: string, platform?: string): Promise<boolean>;
  pull(image: string, signal: AbortSignal, platform?: string): Promise<void>;
  listNetworks(): Promise<NetworkView[]>;
  ensureNetwork(network: NetworkAttachment, stack: string): Promise<NetworkView>;
  removeNetwork(network: NetworkView): Promise<void>;
  logs(containerId: string, query: LogQuery, signal: AbortSignal): AsyncIterable<LogLine[]>;
  /** Aborting the signal hangs up on the command. */
  exec?(containerId: string, command: ExecCommand, signal: AbortSignal): Promise<RunningCommand>;
  /** Undefined if it didn't end in time. */
  runHook?(containerId: string, hook: Hook, timeoutMs: number): Promise<HookResult | undefined>;
}

export interface EngineWatcher {
  /** The container of this name may have changed. */
  changed(name: string, isCreation: boolean): void;
  /** The same for any container of the engine. */
  neighbourChanged(id: string): void;
  /** A plugin or the engine's settings changed. */
  reconfigured(): void;
  /** Changes can no longer be followed. */
  lost(cause: string): void;
}

export interface Engine {
  /** No change after this resolves is missed, until `lost`. */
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

export function networksOf(task: Assignment): NetworkAttachment[] {
  return task.container.networkMode === undefined ? (task.container.networks ?? []) : [];
}
