import { parseConstraint } from '../../../shared/constraints/index.ts';
import { DEFAULT_PRIORITY, type Placement } from '../../../shared/model/placement.ts';
import { isFinal } from '../../../shared/model/task-state.ts';
import type { Node, Service, Spec, Task } from './records.ts';
import type { State } from './state.ts';

/** An engine that is restarted or upgraded is back well within this, and its tasks are left where they are. */
export const ENGINE_PATIENCE_MS = 60_000;

/** How much of a wait is left. A clock that was set back ends the wait, where it would otherwise last for decades. */
export function remainingMs(sinceMs: number, durationMs: number, nowMs: number): number {
  return nowMs < sinceMs ? 0 : Math.max(0, sinceMs + durationMs - nowMs);
}

/** Stops at the first, where spreading an index into an array would cost its whole size. */
export function someOf<Item>(items: Iterable<Item>, test: (item: Item) => boolean): boolean {
  for (const item of items) if (test(item)) return true;
  return false;
}

/** Its tasks can no longer be counted on, nor stopped. */
export function isLost(node: Node | undefined, nowMs: number): boolean {
  if (node?.status !== 'ready') return true;
  return node.engineLostAtMs !== undefined && remainingMs(node.engineLostAtMs, ENGINE_PATIENCE_MS, nowMs) === 0;
}

/** Its agent and its engine are there, as far as is known. */
export function isAnswering(state: State, nodeId: string | undefined): boolean {
  const node = state.nodes.get(nodeId);
  return node?.status === 'ready' && node.engineLostAtMs === undefined && state.presenceOf(nodeId) !== 'silent';
}

/** A container is being stopped, and so a task that has no node may be about to get one. */
export function isRoomComing(state: State): boolean {
  return someOf(state.stoppingByNode.names(), (nodeId) => isAnswering(state, nodeId));
}

export function isPerNode({ mode }: Pick<Service, 'mode'>): boolean {
  return mode === 'global' || mode === 'global-job';
}

export function isJob({ mode }: Pick<Service, 'mode'>): boolean {
  return mode === 'replicated-job' || mode === 'global-job';
}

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
const tied = new WeakMap<Placement, boolean>();

export function isTiedToOneNode(placement: Placement): boolean {
  let isTied = tied.get(placement);
  if (isTied === undefined) {
    const constraints = (placement.constraints ?? []).map(parseConstraint);
    isTied = constraints.some(
      ({ left, operator, right }) => NAMES_ONE_NODE.has(left.name) && operator === '==' && !right,
    );
    tied.set(placement, isTied);
  }
  return isTied;
}

/** It has been rejected three times, and twice on one node, which means that there was no other left to try. */
export function isStuck({ retry, status }: Task): boolean {
  return retry !== undefined && retry.count >= 3 && retry.count > retry.nodeIds.length && status.state !== 'running';
}

export function priorityOf({ placement }: Spec): number {
  return placement.priority ?? DEFAULT_PRIORITY;
}

export function isWanted(task: Task): boolean {
  return task.desired !== 'shutdown';
}

export function hasEnded(task: Task): boolean {
  return isFinal(task.status.state);
}

/** Room is held until the agent says that the container has stopped, not merely until it is told to stop it. */
export function holdsRoom(task: Task): boolean {
  return task.nodeId !== undefined && !hasEnded(task);
}

export function isStopping(task: Task): boolean {
  return !isWanted(task) && holdsRoom(task);
}

export interface Occupants {
  /** The task that fills the slot. */
  current: Task | undefined;
  /** The task that is to take over from it. */
  successor: Task | undefined;
}

export function occupantsOf(slotTasks: readonly Task[]): Occupants {
  const [current, successor] = slotTasks.filter(isWanted);
  return { current, successor };
}
