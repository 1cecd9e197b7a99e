import type { Fingerprint } from '../../shared/model/node.ts';
import type { Assignment, TaskReport } from '../../shared/model/task.ts';
import type { Call } from '../../shared/protocol/call.ts';
import type { NetworkMessage } from '../../shared/protocol/network.ts';
import type { ContainerView, EngineSession } from '../docker/engine.ts';

/** Answers one call. What it throws is told to the user. */
export interface Handler {
  name: string;
  answer(params: unknown, signal: AbortSignal): Promise<unknown>;
}

export function handle<Params, Result>(
  call: Call<Params, Result>,
  answer: (params: Params, signal: AbortSignal) => Promise<Result>,
): Handler {
  return { name: call.name, answer: (params, signal) => answer(call.params.parse(params), signal) };
}

export interface ImageSupply {
  has(task: Assignment, engine: EngineSession): Promise<boolean>;
  fetch(task: Assignment, engine: EngineSession, signal: AbortSignal): Promise<void>;
}

/** Something on the host that tasks need besides their container: files, volumes, a network. */
export interface TaskHook {
  /**
   * Runs before a container is created and before each of its starts, so it must be repeatable, and give the same each
   * time: the task as the engine is to get it. An EngineError that is `refused` rejects the task, and any other error is
   * shown as its reason and tried again. Before a start it is given the container, whose mounts can no longer change.
   */
  prepare?(task: Assignment, signal: AbortSignal, container?: ContainerView): Promise<Assignment>;
  /** The engine has answered a call to start the task's container. */
  afterStart?(task: Assignment): void;
  /** Adds to a task's report, at each look. Undefined holds the report back, until `reportsChanged`. */
  amend?(report: TaskReport, task: Assignment, container: ContainerView | undefined): TaskReport | undefined;
  /** A container that is not one of the node's tasks has changed. */
  foreignChanged?(): void;
  /** The tasks for which something is to be undone, those of the agent's earlier runs too. */
  held?(): Iterable<string>;
  /** Once the task's container will never run again. It is tried until it succeeds, and only then is the end reported. */
  release?(taskId: string): Promise<void>;
  beforeRemove?(container: ContainerView): Promise<void>;
  images?: ImageSupply;
  /** Each time that the engine is reached, the first time too. */
  engineFound?(): void;
  /** The node's whole set, each time that a manager has changed it. */
  assigned?(tasks: Assignment[]): void;
  /** Resolves once the change has taken effect. */
  followNetwork?(message: NetworkMessage): Promise<void>;
  /** `localAddress` is the node's, as the manager is told it. */
  fingerprint?(localAddress: string): Fingerprint;
  handlers?: Handler[];
  /** The node was removed, and its containers are gone. Takes back what it put on the host. */
  leave?(): Promise<void>;
  /** The agent is stopping. What tasks use stays as it is. */
  stop?(): Promise<void>;
}
