// The reconciler's decision for the whole node. Nothing in this folder does I/O or reads a clock.
import type { TaskReport } from '../../../shared/model/task.ts';
import { isFinal } from '../../../shared/model/task-state.ts';
import { type ContainerView, isAlive, networksOf } from '../../docker/engine.ts';
import { imageKeyOf } from '../../docker/image.ts';
import { type DesiredSet, isInFlux, type ObservedState } from '../observed-state.ts';
import { retryKey, STEP_TYPES, type Step, subject, subjectOf } from '../steps.ts';
import type { TaskRecord } from '../task-record.ts';
import { unlessHeld } from './report.ts';
import { afterFencing } from './restart.ts';
import { decideTask } from './task.ts';
import { exclusiveResourcesOf, type StoppingContainer } from './task-context.ts';

export interface Decision {
  /** The steps that can begin now. The caller decides again whenever one of them ends. */
  steps: Step[];
  /** Image pulls in progress that no task needs any more. */
  abandon: Step[];
  reports: TaskReport[];
  records: Map<string, TaskRecord>;
  /** When to decide again even if nothing changes. Infinity means never. */
  wakeAtMs: number;
}

function isOrphan({ taskId }: ContainerView, desired: DesiredSet): boolean {
  return !desired.tasks.has(taskId) && !desired.keep.has(taskId);
}

/**
 * The containers that have to stop and may still be running. One that is only kept, while a restore waits to be
 * confirmed, counts too: no older task of its slot may start beside it.
 */
function stoppingContainers(observed: ObservedState, desired: DesiredSet): StoppingContainer[] {
  return [...observed.containers.values()].flatMap((container) => {
    const { name, taskId } = container;
    const task = desired.tasks.get(taskId);
    if (task && task.desired !== 'shutdown') return [];
    const doing = observed.busy.get(subject('container', name))?.type;
    const mayHaveStarted = doing === 'start' || doing === 'inspect' || observed.stale.has(name);
    if (!isAlive(container) && !mayHaveStarted) return [];
    const slot = name.slice(0, -taskId.length - 1);
    if (!task && !isOrphan(container, desired)) return [{ name, slot, exclusives: new Set<string>() }];
    const exclusives = new Set([
      ...container.ports.map((port) => `${port.published}/${port.protocol}`),
      // A set restored from disk lists only some tasks, so an unlisted container on the host's network is probably
      // staying. Waiting for it to stop would block the start for good.
      ...container.networks.filter((network) => network === 'host' && !desired.isRestored),
      ...(container.givenName ? [`name ${container.givenName}`] : []),
      ...(task ? exclusiveResourcesOf(task) : []),
    ]);
    return [{ name, slot, exclusives }];
  });
}

/** Stops and removes the containers that belong to no task, and removes the networks that nothing uses. */
function* cleanUp(observed: ObservedState, desired: DesiredSet): Generator<Step> {
  const used = new Set<string>();
  for (const container of observed.containers.values()) {
    const { name } = container;
    for (const network of container.networks) used.add(network);
    if (!isOrphan(container, desired) || observed.stale.has(name) || container.status === 'removing') continue;
    if (isAlive(container)) yield { type: 'stop', name, container };
    else if (!observed.onDisk.restorable.has(container.taskId)) yield { type: 'remove', name, container };
  }
  const tasks = [...desired.tasks.values()].filter((task) => task.desired !== 'shutdown');
  for (const step of observed.busy.values()) if ('task' in step) tasks.push(step.task);
  for (const task of tasks) for (const { name } of networksOf(task)) used.add(name);
  for (const network of observed.networks.values()) {
    if (network.isOurs && !used.has(network.name)) yield { type: 'remove-network', name: network.name, network };
  }
}

/**
 * The records to carry over for tasks that the desired set doesn't list. A fenced task's record is kept for as long as
 * its container exists, so that `fenceUnlisted` can still stop the container.
 */
function unlistedRecords(observed: ObservedState): Map<string, TaskRecord> {
  const { desired, listed } = observed;
  if (!desired || desired.isRestored) return new Map(observed.records);
  const present = new Set([...observed.containers.values()].map(({ taskId }) => taskId));
  return new Map(
    [...observed.records].filter(
      ([id, { fenced }]) => desired.keep.has(id) || (fenced && (!listed || present.has(id))),
    ),
  );
}

/** Stops the fenced containers whose assignments the agent doesn't have, as after the agent restarts. */
function* fenceUnlisted(
  observed: ObservedState,
  desired: DesiredSet,
  records: Map<string, TaskRecord>,
): Generator<Step> {
  for (const container of observed.containers.values()) {
    const { name, taskId } = container;
    const known = records.get(taskId);
    if (!known?.fenced || desired.tasks.has(taskId) || !isAlive(container) || isInFlux(observed, name)) continue;
    records.set(taskId, afterFencing(known));
    yield { type: 'stop', name, container };
  }
}

/** Releases what task hooks hold (volumes, addresses, files) for each task whose container will never run again. */
function releaseResources(observed: ObservedState, desired: DesiredSet, records: Map<string, TaskRecord>): Step[] {
  if (observed.held.size === 0) return [];
  const mayRun = new Set([...observed.busy.values()].flatMap((step) => ('task' in step ? [step.task.id] : [])));
  for (const container of observed.containers.values())
    if (isAlive(container) || isInFlux(observed, container.name)) mayRun.add(container.taskId);
  const isOver = (id: string): boolean =>
    desired.tasks.has(id) ? records.get(id)?.outcome !== undefined : !desired.isRestored && !desired.keep.has(id);
  return [...observed.held]
    .filter((id) => isOver(id) && !mayRun.has(id))
    .map((name) => ({ type: 'release-resources', name }));
}

/** Picks the steps that may begin now: the subject is free, any back-off is over, and the type is under its limit. */
function admit(wanted: Step[], observed: ObservedState, nowMs: number): Pick<Decision, 'steps' | 'wakeAtMs'> {
  const taken = new Set(observed.busy.keys());
  const counts = new Map<Step['type'], number>();
  for (const { type } of observed.busy.values()) counts.set(type, (counts.get(type) ?? 0) + 1);
  const steps: Step[] = [];
  let wakeAtMs = Infinity;
  for (const step of wanted) {
    const count = counts.get(step.type) ?? 0;
    if (count >= STEP_TYPES[step.type].maxAtOnce || taken.has(subjectOf(step))) continue;
    const dueMs = observed.retries.get(retryKey(step))?.atMs ?? nowMs;
    if (dueMs > nowMs) {
      wakeAtMs = Math.min(wakeAtMs, dueMs);
      continue;
    }
    taken.add(subjectOf(step));
    counts.set(step.type, count + 1);
    steps.push(step);
  }
  return { steps, wakeAtMs };
}

/** Compares the desired tasks with what the engine showed, and says what to do and to report. It changes nothing. */
export function decide(observed: ObservedState, nowMs: number): Decision {
  const { desired } = observed;
  const canAct = observed.listed && observed.outage === undefined;
  const wanted = [...observed.stale].map((name): Step => ({ type: 'inspect', name }));
  const reports: TaskReport[] = [];
  const records = unlistedRecords(observed);
  const images = new Set<string>();
  let wakeAtMs = Infinity;
  if (desired) {
    const stopping = stoppingContainers(observed, desired);
    for (const task of desired.tasks.values()) {
      const decision = decideTask(task, observed, stopping, nowMs);
      records.set(task.id, decision.record);
      const report = decision.report && unlessHeld(decision.report, observed, decision.record);
      // A task's end is reported only once the task is out of assignments.json. Otherwise a power cut could bring back
      // a task that the manager has already replaced.
      if (report && !(isFinal(report.state) && observed.onDisk.restorable.has(task.id))) reports.push(report);
      if (decision.step) wanted.push(decision.step);
      if (decision.containerToFind) wanted.push({ type: 'find-shared-container', name: decision.containerToFind });
      if (task.desired !== 'shutdown') images.add(imageKeyOf(task));
      wakeAtMs = Math.min(wakeAtMs, decision.wakeAtMs ?? Infinity);
    }
    if (observed.isCutOff && canAct) wanted.push(...fenceUnlisted(observed, desired, records));
    wanted.push(...releaseResources(observed, desired, records));
    if (!desired.isRestored) for (const step of cleanUp(observed, desired)) wanted.push(step);
  }
  const admitted = admit(canAct ? wanted : [], observed, nowMs);
  const abandon = [...observed.busy.values()].filter((step) => step.type === 'pull' && !images.has(step.name));
  return { steps: admitted.steps, abandon, reports, records, wakeAtMs: Math.min(wakeAtMs, admitted.wakeAtMs) };
}
