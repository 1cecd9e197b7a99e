import type { Dependency } from '../../shared/model/spec.ts';
import { isJob, isLost, isPerNode, isStuck, isWanted } from '../state/queries.ts';
import type { Change, Service, Task } from '../state/records.ts';
import type { State } from '../state/state.ts';
import type { Turn } from '../turn.ts';
import type { Work } from '../work.ts';
import { runsSameContainer } from './fit.ts';

// `depends_on`: a new task is placed and gets its image, and starts only when the services before it are as it asks.

/** With the agent's back-off that is a second or two of nothing but crashes. */
const CRASHES_TO_SKIP = 3;
const WANTED = { started: 'start', healthy: 'be healthy', completed: 'complete' };

export interface Awaited {
  service: Service;
  dependency: Dependency;
}

function hasFailed(task: Task): boolean {
  const { state, crashes = 0 } = task.status;
  return state === 'failed' || crashes >= CRASHES_TO_SKIP || isStuck(task) || task.unplacedAtMs !== undefined;
}

function meets(task: Task | undefined, { condition, optional }: Dependency): boolean {
  if (!task || !isWanted(task)) return false;
  if (optional && hasFailed(task)) return true;
  const { state, up, started } = task.status;
  if (condition === 'completed') return state === 'complete';
  if (condition === 'healthy') return up === true;
  return started === true || state === 'running' || state === 'complete' || state === 'failed';
}

function isOfRelease({ spec, run }: Task, service: Service): boolean {
  return runsSameContainer(spec, service.spec) && (!service.job || (run === service.job.run && !service.job.isQueued));
}

/**
 * One task of the latest release is enough, since a replica that has no room would otherwise hold everything up. Where
 * that release has come to a halt, the tasks of the one before serve on, and do for a task that only fills a gap.
 */
function isMet(state: State, { service, dependency }: Awaited, isUpdate: boolean, except?: Set<string>): boolean {
  if (service.schedule || (service.replicas === 0 && !isPerNode(service))) return true;
  const slots = state.slotsByService.of(service.name).values();
  if (dependency.condition === 'completed') {
    let count = 0;
    for (const tasks of slots) {
      const task = tasks.findLast(isWanted);
      if (!task || (isPerNode(service) && isLost(state.nodes.get(task.nodeId), 0))) continue;
      if (!isOfRelease(task, service) || !meets(task, dependency)) return false;
      count++;
    }
    return count > 0;
  }
  const takesAny = !isUpdate && !isJob(service) && ['paused', 'blocked'].includes(service.update?.state ?? '');
  for (const tasks of slots) {
    for (const task of tasks) {
      if (!meets(task, dependency) || except?.has(task.id) || !(takesAny || isOfRelease(task, service))) continue;
      const isAway = task.status.up && state.nodes.get(task.nodeId)?.status !== 'ready';
      if (!isAway || dependency.optional) return true;
    }
  }
  return false;
}

/** A service that isn't deployed, such as one of an inactive profile, is not waited for. */
function dependenciesOf(state: State, { stack, dependsOn = [] }: Service): Awaited[] {
  return dependsOn.flatMap((dependency) => {
    const service = state.services.get(`${stack}_${dependency.service}`);
    return service?.stack === stack ? [{ service, dependency }] : [];
  });
}

export function unmetDependencies(state: State, service: Service, isUpdate = service.updating): Awaited[] {
  return dependenciesOf(state, service).filter((awaited) => !isMet(state, awaited, isUpdate));
}

export function describeWait({ service, dependency }: Awaited): string {
  return `waiting for ${service.name} to ${WANTED[dependency.condition]}`;
}

export function awaitedBy(state: State, service: Service): string | undefined {
  const [first] = unmetDependencies(state, service);
  return first && describeWait(first);
}

/** Each round has its own Work, and asks once for a service however many slots that has. */
const verdicts = new WeakMap<Work, Map<string, boolean>>();

export function mustAwait(turn: Turn, service: Service): boolean {
  if (!service.dependsOn || turn.isRehearsal) return false;
  const known = verdicts.get(turn.work) ?? new Map<string, boolean>();
  verdicts.set(turn.work, known);
  const verdict = known.get(service.name) ?? unmetDependencies(turn.state, service, false).length > 0;
  known.set(service.name, verdict);
  return verdict;
}

/** Has a service looked at again when what it waits for may have come about. */
export function followDependencies(turn: Turn, changes: Change[]): void {
  const { state } = turn;
  const changed = new Map<string, Map<string, Task | undefined>>();
  const altered = new Set<string>();
  const stacks = new Set<string>();
  const note = (task: Task, before: Task | undefined): void => {
    const { service, stack } = task.spec;
    const earlier = changed.get(service) ?? new Map<string, Task | undefined>();
    if (!earlier.has(task.id)) changed.set(service, earlier.set(task.id, before));
    stacks.add(stack);
  };
  for (const { kind, before, after } of changes) {
    if (kind === 'task' && before) note(before, before.spec === after?.spec && isWanted(after) ? before : undefined);
    if (kind === 'task' && !before && after?.retry) note(after, undefined);
    if (kind === 'node' && before && before.status !== after?.status)
      for (const task of state.tasksByNode.of(before.id).values()) note(task, undefined);
    if (kind !== 'service' || !before) continue;
    const isSame = before.spec === after?.spec && before.replicas === after.replicas && before.job === after.job;
    if (isSame && before.update?.state === after.update?.state) continue;
    altered.add(before.name);
    stacks.add(before.stack);
  }
  for (const stack of stacks) {
    for (const dependent of state.servicesByStack.of(stack).values()) {
      const isNews = (dependency: Dependency): boolean => {
        const name = `${stack}_${dependency.service}`;
        const [service, earlier] = [state.services.get(name), changed.get(name)];
        if (altered.has(name)) return true;
        if (!service || !earlier) return false;
        const fresh = new Set([...earlier].flatMap(([id, before]) => (meets(before, dependency) ? [] : [id])));
        const awaited = { service, dependency };
        if (dependency.condition === 'completed') return fresh.size > 0 && isMet(state, awaited, true);
        const hasCome = [...fresh].some((id) => meets(state.tasks.get(id), dependency));
        return hasCome && !isMet(state, awaited, true, fresh);
      };
      if (dependent.dependsOn?.some(isNews)) turn.work.services.add(dependent.name);
    }
  }
}
