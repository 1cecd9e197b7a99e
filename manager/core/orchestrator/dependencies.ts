import type { Dependency } from '../../../shared/model/spec.ts';
import { isJob, isLost, isPerNode, isStuck, isWanted, someOf, stoppedReason } from '../state/queries.ts';
import type { Change, Service, Task } from '../state/records.ts';
import type { SlotTasks } from '../state/slot-index.ts';
import type { State } from '../state/state.ts';
import type { Transaction } from '../state/transaction.ts';
import { serviceAndSlots } from '../state/work.ts';
import { isGone } from './displacement.ts';
import { runsSameContainer } from './fit.ts';

// `depends_on`. A new task is placed and pulls its image at once, but starts only when its dependencies meet their
// conditions.

/**
 * An optional dependency is skipped after this many crashes in a row, which the agent's back-off makes a second or two.
 */
const CRASHES_TO_SKIP = 3;
const WANTED = { started: 'start', healthy: 'be healthy', completed: 'complete' };

/** One entry of `depends_on`, with the service that it names. */
export interface Awaited {
  service: Service;
  dependency: Dependency;
}

function hasFailed(task: Task): boolean {
  const { state, crashes = 0, unhealthy = false } = task.status;
  return (
    state === 'failed' || unhealthy || crashes >= CRASHES_TO_SKIP || isStuck(task) || task.unplacedAtMs !== undefined
  );
}

function meets(task: Task | undefined, { condition, optional }: Dependency): boolean {
  if (!task || !isWanted(task)) return false;
  if (optional && hasFailed(task)) return true;
  const { state, up, started } = task.status;
  if (condition === 'completed') return state === 'complete';
  if (condition === 'healthy') return up === true;
  return started === true || state === 'running' || state === 'complete' || state === 'failed';
}

/** Whether a task belongs to its service's current release, and for a job, to the latest run. */
function isOfRelease({ spec, run }: Task, service: Service): boolean {
  return runsSameContainer(spec, service.spec) && (!service.job || (run === service.job.run && !service.job.isQueued));
}

/** Whether a node's tasks can no longer be relied on. */
type IsLost = (nodeId: string | undefined) => boolean;

function basisOf({ spec, job }: Service): unknown[] {
  return [spec, job?.run, job?.isQueued];
}

/** Whether every slot has completed. A global service's slots on lost nodes don't count. */
function hasCompleted(state: State, { service, dependency }: Awaited, isLostNode: IsLost): boolean {
  const slots = state.slotIndexes.of(service.name, `completed ${dependency.optional}`, basisOf(service), (tasks) => {
    const task = tasks.findLast(isWanted);
    return task && (isOfRelease(task, service) && meets(task, dependency) ? 'done' : 'open');
  });
  const counts = (tasks: SlotTasks): boolean => !isPerNode(service) || !isLostNode(tasks.findLast(isWanted)?.nodeId);
  return !someOf(slots.of('open').values(), counts) && someOf(slots.of('done').values(), counts);
}

/**
 * Whether some task meets the condition. One task of the latest release is enough, or a replica with no room would
 * block everything. If that release's update is paused or blocked, a task of the earlier release counts too, unless the
 * dependent is itself being updated. The tasks in `except` don't count.
 */
function hasOneThatMeets(state: State, awaited: Awaited, isUpdate: boolean, except?: Set<string>): boolean {
  const { service, dependency } = awaited;
  const { condition, optional } = dependency;
  const slots = state.slotIndexes.of(service.name, `${condition} ${optional}`, basisOf(service), (tasks) => {
    const meeting = tasks.filter((task) => meets(task, dependency));
    if (meeting.length === 0) return undefined;
    return meeting.some((task) => isOfRelease(task, service)) ? 'latest' : 'earlier';
  });
  const takesAny = !isUpdate && !isJob(service) && ['paused', 'blocked'].includes(service.update?.state ?? '');
  const counts = (task: Task): boolean => {
    if (!meets(task, dependency) || except?.has(task.id) || !(takesAny || isOfRelease(task, service))) return false;
    return optional === true || !task.status.up || state.nodes.get(task.nodeId)?.status === 'ready';
  };
  const isAmong = (kind: 'latest' | 'earlier'): boolean =>
    someOf(slots.of(kind).values(), (tasks) => tasks.some(counts));
  return isAmong('latest') || (takesAny && isAmong('earlier'));
}

function isMet(state: State, awaited: Awaited, isUpdate: boolean, isLostNode: IsLost, except?: Set<string>): boolean {
  const { service, dependency } = awaited;
  if (service.schedule || stoppedReason(service)) return true;
  if (dependency.condition === 'completed') return hasCompleted(state, awaited, isLostNode);
  return hasOneThatMeets(state, awaited, isUpdate, except);
}

/** A service that isn't deployed, such as one of an inactive profile, is not waited for. */
function dependenciesOf(state: State, { stack, dependsOn = [] }: Service): Awaited[] {
  return dependsOn.flatMap((dependency) => {
    const service = state.services.get(`${stack}_${dependency.service}`);
    return service?.stack === stack ? [{ service, dependency }] : [];
  });
}

/**
 * The dependencies that a service is waiting for, for views. Without `nowMs`, only a node that is down counts as lost.
 */
export function unmetDependencies(state: State, service: Service, nowMs?: number): Awaited[] {
  const isLostNode: IsLost = (nodeId) => {
    const node = state.nodes.get(nodeId);
    return nowMs === undefined ? node?.status !== 'ready' : isLost(node, nowMs);
  };
  return dependenciesOf(state, service).filter((awaited) => !isMet(state, awaited, service.updating, isLostNode));
}

export function describeWait({ service, dependency }: Awaited): string {
  return `waiting for ${service.name} to ${WANTED[dependency.condition]}`;
}

/** Describes the first dependency that a service is waiting for, if there is one. */
export function awaitedBy(state: State, service: Service): string | undefined {
  const [first] = unmetDependencies(state, service);
  return first && describeWait(first);
}

/** Whether a new task must wait for a dependency. `isUpdate` says that it would replace a task that is serving. */
export function mustAwait(tx: Transaction, service: Service, isUpdate: boolean): boolean {
  if (!service.dependsOn || tx.isRehearsal) return false;
  const isLostNode: IsLost = (nodeId) => isGone(tx, serviceAndSlots(service.name), nodeId);
  return dependenciesOf(tx.state, service).some((awaited) => !isMet(tx.state, awaited, isUpdate, isLostNode));
}

/** For each changed task of one service, by id: its earlier record, or undefined if that can't have met a condition. */
type EarlierTasks = Map<string, Task | undefined>;

/** The tasks that these changes affect, by service. Only services that others depend on are included. */
function changedDependencyTasks(state: State, changes: Change[]): Map<string, EarlierTasks> {
  const changed = new Map<string, EarlierTasks>();
  const note = (task: Task, before: Task | undefined): void => {
    const { service } = task.spec;
    if (state.dependents.of(service).size === 0) return;
    const earlier: EarlierTasks = changed.get(service) ?? new Map();
    if (!earlier.has(task.id)) changed.set(service, earlier.set(task.id, before));
  };
  for (const { kind, before, after } of changes) {
    if (kind === 'task' && before) note(before, before.spec === after?.spec && isWanted(after) ? before : undefined);
    if (kind === 'task' && !before && after?.retry) note(after, undefined);
    if (kind !== 'node' || !before) continue;
    if (before.status === after?.status && before.engineLostAtMs === after.engineLostAtMs) continue;
    for (const task of state.tasksByNode.of(before.id).values()) note(task, undefined);
  }
  return changed;
}

/** Whether the changes to a dependency's tasks are what has made its condition hold. */
function isNewlyMet(tx: Transaction, dependent: Service, awaited: Awaited, earlier: EarlierTasks): boolean {
  const { state } = tx;
  const { dependency } = awaited;
  const isLostNode: IsLost = (nodeId) => isGone(tx, serviceAndSlots(dependent.name), nodeId);
  const unmetBefore = new Set([...earlier].flatMap(([id, before]) => (meets(before, dependency) ? [] : [id])));
  if (dependency.condition === 'completed') return unmetBefore.size > 0 && isMet(state, awaited, true, isLostNode);
  const meetsNow = [...unmetBefore].some((id) => meets(state.tasks.get(id), dependency));
  return meetsNow && !isMet(state, awaited, true, isLostNode, unmetBefore);
}

/** The change hook that has a service reconciled when one of its dependencies may have been met. */
export function onDependencyChanges(tx: Transaction, changes: Change[]): void {
  const { state, work } = tx;
  for (const { kind, before, after } of changes) {
    if (kind !== 'service' || !before) continue;
    const isSame = before.spec === after?.spec && before.replicas === after.replicas && before.job === after.job;
    if (isSame && before.update?.state === after.update?.state && before.stoppedAtMs === after.stoppedAtMs) continue;
    for (const name of state.dependents.of(before.name).keys()) work.services.add(name);
  }
  for (const [name, earlier] of changedDependencyTasks(state, changes)) {
    for (const dependent of state.dependents.of(name).values()) {
      const onThisService = dependenciesOf(state, dependent).filter(({ service }) => service.name === name);
      if (onThisService.some((awaited) => isNewlyMet(tx, dependent, awaited, earlier)))
        work.services.add(dependent.name);
    }
  }
}
