import { parseConstraint } from '../../../shared/constraints/index.ts';
import { DEFAULT_PRIORITY, type Placement } from '../../../shared/model/placement.ts';
import { isFinal } from '../../../shared/model/task-state.ts';
import { isAtLeast, SINCE } from '../../../shared/protocol/gates.ts';
import type { Change, Node, Service, Spec, Task } from './records.ts';
import type { State } from './state.ts';

// Small questions about records that many decisions and views ask.

/** How long a node's engine may be unreachable before its tasks are replaced. A restart or upgrade takes far less. */
export const ENGINE_PATIENCE_MS = 60_000;

/** How much of a wait is left. If the clock was set back, the wait ends at once rather than lasting for decades. */
export function remainingMs(sinceMs: number, durationMs: number, nowMs: number): number {
  return nowMs < sinceMs ? 0 : Math.max(0, sinceMs + durationMs - nowMs);
}

/** `Array.some` for any iterable, so that a large index need not be copied into an array first. */
export function someOf<Item>(items: Iterable<Item>, test: (item: Item) => boolean): boolean {
  for (const item of items) if (test(item)) return true;
  return false;
}

/** Whether a node is down, or has been without its engine for too long. Its tasks can't be relied on or stopped. */
export function isLost(node: Node | undefined, nowMs: number): boolean {
  if (node?.status !== 'ready') return true;
  return node.engineLostAtMs !== undefined && remainingMs(node.engineLostAtMs, ENGINE_PATIENCE_MS, nowMs) === 0;
}

/** Whether a node's agent and engine are both reachable, as far as the manager knows. */
export function isAnswering(state: State, nodeId: string | undefined): boolean {
  const node = state.nodes.get(nodeId);
  return node?.status === 'ready' && node.engineLostAtMs === undefined && state.presenceOf(nodeId) !== 'silent';
}

/** Whether a container is being stopped anywhere, which may soon make room for a pending task. */
export function isRoomComing(state: State): boolean {
  return someOf(state.stoppingByNode.names(), (nodeId) => isAnswering(state, nodeId));
}

/** Whether a service has one slot for each node. */
export function isPerNode({ mode }: Pick<Service, 'mode'>): boolean {
  return mode === 'global' || mode === 'global-job';
}

export function isJob({ mode }: Pick<Service, 'mode'>): boolean {
  return mode === 'replicated-job' || mode === 'global-job';
}

export function isStopped({ stoppedAtMs }: Service): boolean {
  return stoppedAtMs !== undefined;
}

/** Says that a service is stopped or scaled to 0, and how to start it. Undefined for a service that should run. */
export function stoppedReason(service: Service): string | undefined {
  if (isStopped(service)) return `it is stopped; "berth start ${service.name}" starts it`;
  if (service.replicas > 0 || isPerNode(service)) return undefined;
  return `it is stopped, with 0 replicas; "berth scale ${service.name}=1" starts it`;
}

/** The name of a job's slot in one run. `base` is the replica number or node id. */
export function jobSlot(base: string, run: number): string {
  return `${base}-${run}`;
}

/** A task's replica number or node id, without a job's run. */
export function baseOf({ slot, run }: Pick<Task, 'slot' | 'run'>): string {
  return run === undefined ? slot : slot.slice(0, slot.lastIndexOf('-'));
}

export function stopGraceMsOf({ container }: Spec): number {
  return container.stopGraceMs ?? 10_000;
}

const NAMES_ONE_NODE = new Set(['node.id', 'node.name', 'node.hostname']);
const isOnOneNodeCache = new WeakMap<Placement, boolean>();

/** Whether a constraint names one node by its id, name or hostname. */
export function isTiedToOneNode(placement: Placement): boolean {
  let isOnOneNode = isOnOneNodeCache.get(placement);
  if (isOnOneNode === undefined) {
    const constraints = (placement.constraints ?? []).map(parseConstraint);
    isOnOneNode = constraints.some(
      ({ left, operator, right }) => NAMES_ONE_NODE.has(left.name) && operator === '==' && !right,
    );
    isOnOneNodeCache.set(placement, isOnOneNode);
  }
  return isOnOneNode;
}

/**
 * Whether a task's slot has been rejected three times, and twice on one node, which means that no other node was left.
 */
export function isStuck({ retry, status }: Task): boolean {
  return retry !== undefined && retry.count >= 3 && retry.count > retry.nodeIds.length && status.state !== 'running';
}

export function priorityOf({ placement }: Spec): number {
  return placement.priority ?? DEFAULT_PRIORITY;
}

/** Whether the manager wants a task to run, now or as a successor. */
export function isWanted(task: Task): boolean {
  return task.desired !== 'shutdown';
}

export function hasEnded(task: Task): boolean {
  return isFinal(task.status.state);
}

/**
 * A task holds its claims from when it is placed until the agent reports that it has ended, not only until it is told
 * to stop.
 */
export function holdsRoom(task: Task): boolean {
  return task.nodeId !== undefined && !hasEnded(task);
}

export function isStopping(task: Task): boolean {
  return !isWanted(task) && holdsRoom(task);
}

/** The wanted tasks of one slot. */
export interface Occupants {
  /** The task that fills the slot. */
  current: Task | undefined;
  /** The task that is to take over from `current`. */
  successor: Task | undefined;
}

export function occupantsOf(slotTasks: readonly Task[]): Occupants {
  const [current, successor] = slotTasks.filter(isWanted);
  return { current, successor };
}

/** Whether a change invalidates a credential: a token or a node was removed, or a node got a new secret. */
export function endsCredential({ before, after }: Extract<Change, { kind: 'token' | 'node' }>): boolean {
  return !after || (before !== undefined && before.secretHash !== after.secretHash);
}

/** Whether the node's agent is new enough to copy data in passes. Its host may still lack what that takes. */
export function mayStage(node: Node | undefined): boolean {
  return node !== undefined && isAtLeast(node.agentVersion, SINCE.staging);
}
