import type { Fingerprint } from '../../shared/model/node.ts';
import type { Assignment, TaskReport } from '../../shared/model/task.ts';
import type { Call } from '../../shared/protocol/call.ts';
import type { NetworkMessage } from '../../shared/protocol/network.ts';
import type { ContainerView, EngineSession, RunningCommand } from '../docker/engine.ts';

/** Answers one kind of call from the manager. The message of an error that it throws is shown to the user. */
export interface Handler {
  name: string;
  answer(params: unknown, signal: AbortSignal): Promise<unknown>;
}

/** Makes a handler that checks the call's parameters against its schema. */
export function handle<Params, Result>(
  call: Call<Params, Result>,
  answer: (params: Params, signal: AbortSignal) => Promise<Result>,
): Handler {
  return { name: call.name, answer: (params, signal) => answer(call.params.parse(params), signal) };
}

/** Gets tasks' images onto the node. */
export interface ImageProvider {
  has(task: Assignment, engine: EngineSession): Promise<boolean>;
  fetch(task: Assignment, engine: EngineSession, signal: AbortSignal): Promise<void>;
}

/** Provides something on the host that tasks need besides their container, such as secrets, volumes or a network. */
export interface TaskHook {
  /**
   * Gives the task as the engine is to get it. This runs before the container is created and before each of its starts,
   * so it must be repeatable and give the same result each time. Before a start it is also given the container, whose
   * mounts can no longer change.
   * An EngineError of the kind `refused` rejects the task. Any other error becomes the task's reason, and is retried.
   */
  prepare?(task: Assignment, signal: AbortSignal, container?: ContainerView): Promise<Assignment>;
  /**
   * Runs just before each start, once every hook has prepared, so nothing that waits comes between it and the start. It
   * fails as `prepare` does.
   */
  beforeStart?(task: Assignment, container: ContainerView): Promise<void>;
  /** Called when a request to start the task's container has ended, whether or not it succeeded. */
  afterStart?(task: Assignment): void;
  /** Adds to a task's report on each pass of the reconciler. Undefined holds the report back until `reportsChanged`. */
  amend?(report: TaskReport, task: Assignment, container: ContainerView | undefined): TaskReport | undefined;
  /** Called when a container that is not one of the node's tasks has changed. */
  foreignChanged?(): void;
  /** Called when anyone has deleted an image. */
  imageDeleted?(): void;
  /** The ids of the tasks that still need `release`, including those from earlier runs of the agent. */
  held?(): Iterable<string>;
  /**
   * Undoes `prepare`, once the task's container will never run again. It is retried until it succeeds, and only then is
   * the task's end reported.
   */
  release?(taskId: string): Promise<void>;
  beforeRemove?(container: ContainerView): Promise<void>;
  images?: ImageProvider;
  /** By container id: the monotonic time until which failed health checks don't count, because Berth paused it. */
  excusedUntilMs?: ReadonlyMap<string, number>;
  /** Called each time the agent connects to the engine, the first time too. */
  engineFound?(): void;
  /** Called with all of the node's tasks, each time a manager changes them. */
  assigned?(tasks: Assignment[]): void;
  /** Applies a change of the cluster network, and resolves once it has taken effect. */
  followNetwork?(message: NetworkMessage): Promise<void>;
  /** The hook's part of the node's fingerprint. `localAddress` is the address that the node reports to the manager. */
  fingerprint?(localAddress: string): Fingerprint;
  handlers?: Handler[];
  /** Resolves with a one-off task's main process, once that has started. */
  attachClient?(taskId: string, signal: AbortSignal): Promise<RunningCommand>;
  /** Removes what the hook put on the host. Called when the node has been removed and its containers are gone. */
  leave?(): Promise<void>;
  /** Called when a manager has refused this agent for good, as it does a clone of a live node. */
  refused?(): Promise<void>;
  /** Called when the agent stops. It must leave everything that running tasks use. */
  stop?(): Promise<void>;
}
