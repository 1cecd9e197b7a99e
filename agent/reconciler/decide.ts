import type { TaskReport } from '../../shared/model/task.ts';
import { isFinal } from '../../shared/model/task-state.ts';
import { type ContainerView, isAlive, networksOf } from '../docker/engine.ts';
import { imageKeyOf } from '../docker/image.ts';
import { decideTask, exclusivesOf, type Leaver } from './decide-task.ts';
import type { TaskMemory } from './memory.ts';
import type { DesiredSet, ObservedState } from './observed-state.ts';
import { releases, unlessHeld } from './release.ts';
import { afterFencing } from './restart.ts';
import { retryKey, STEP_TYPES, type Step, subject, subjectOf } from './steps.ts';

export interface Decision {
  /** Those that can be taken now. Decide again when one ends. */
  steps: Step[];
  /** Pulls under way that no task wants any more. */
  abandon: Step[];
  reports: TaskReport[];
  memory: Map<string, TaskMemory>;
  /** Infinity: only a change calls for another look. */
  wakeAtMs: number;
}

function isOrphan({ taskId }: ContainerView, desired: DesiredSet): boolean {
  return !desired.tasks.has(taskId) && !desired.keep.has(taskId);
}

function leaversOf(scene: ObservedState, desired: DesiredSet): Leaver[] {
  return [...scene.containers.values()].flatMap((container) => {
    const { name, taskId } = container;
    const task = desired.tasks.get(taskId);
    if (task?.desired !== 'shutdown' && !isOrphan(container, desired)) return [];
    const doing = scene.busy.get(subject('container', name))?.type;
    const mayHaveStarted = doing === 'start' || doing === 'inspect' || scene.stale.has(name);
    if (!isAlive(container) && !mayHaveStarted) return [];
    const exclusives = new Set([
      ...container.ports.map((port) => `${port.published}/${port.protocol}`),
      // Beside a restored set, such a container is more likely a neighbour that will never stop.
      ...container.networks.filter((network) => network === 'host' && !desired.isRestored),
      ...(container.givenName ? [`name ${container.givenName}`] : []),
      ...(task ? exclusivesOf(task) : []),
    ]);
    return [{ name, slot: name.slice(0, -taskId.length - 1), exclusives }];
  });
}

function* cleanUp(scene: ObservedState, desired: DesiredSet): Generator<Step> {
  const used = new Set<string>();
  for (const container of scene.containers.values()) {
    const { name } = container;
    for (const network of container.networks) used.add(network);
    if (!isOrphan(container, desired) || scene.stale.has(name) || container.status === 'removing') continue;
    if (isAlive(container)) yield { type: 'stop', name, container };
    else if (!scene.onDisk.restorable.has(container.taskId)) yield { type: 'remove', name, container };
  }
  const tasks = [...desired.tasks.values()].filter((task) => task.desired !== 'shutdown');
  for (const step of scene.busy.values()) if ('task' in step) tasks.push(step.task);
  for (const task of tasks) for (const { name } of networksOf(task)) used.add(name);
  for (const network of scene.networks.values()) {
    if (network.isOurs && !used.has(network.name)) yield { type: 'remove-network', name: network.name, network };
  }
}

/** The memory of tasks that the set doesn't list. That one was fenced matters for as long as it has a container. */
function unlistedMemory(scene: ObservedState): Map<string, TaskMemory> {
  const { desired, listed } = scene;
  if (!desired || desired.isRestored) return new Map(scene.memory);
  const present = new Set([...scene.containers.values()].map(({ taskId }) => taskId));
  return new Map(
    [...scene.memory].filter(([id, { fenced }]) => desired.keep.has(id) || (fenced && (!listed || present.has(id)))),
  );
}

/** Stops the fenced containers that have no assignment at hand, as after a restart of the agent. */
function* fenceUnlisted(scene: ObservedState, desired: DesiredSet, memory: Map<string, TaskMemory>): Generator<Step> {
  for (const container of scene.containers.values()) {
    const { name, taskId } = container;
    const known = memory.get(taskId);
    if (!known?.fenced || desired.tasks.has(taskId) || !isAlive(container) || scene.stale.has(name)) continue;
    if (scene.busy.has(subject('container', name))) continue;
    memory.set(taskId, afterFencing(known));
    yield { type: 'stop', name, container };
  }
}

/** Keeps the steps whose subject is free, whose retry is due, and whose type is below its bound. */
function admit(wanted: Step[], scene: ObservedState, nowMs: number): Pick<Decision, 'steps' | 'wakeAtMs'> {
  const taken = new Set(scene.busy.keys());
  const counts = new Map<Step['type'], number>();
  for (const { type } of scene.busy.values()) counts.set(type, (counts.get(type) ?? 0) + 1);
  const steps: Step[] = [];
  let wakeAtMs = Infinity;
  for (const step of wanted) {
    const count = counts.get(step.type) ?? 0;
    if (count >= STEP_TYPES[step.type].maxAtOnce || taken.has(subjectOf(step))) continue;
    const dueMs = scene.retries.get(retryKey(step))?.atMs ?? nowMs;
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

/** Compares what is wanted with what the engine showed. Pure: it changes nothing in `scene`. */
export function decide(scene: ObservedState, nowMs: number): Decision {
  const { desired } = scene;
  const canAct = scene.listed && scene.outage === undefined;
  const wanted = [...scene.stale].map((name): Step => ({ type: 'inspect', name }));
  const reports: TaskReport[] = [];
  const memory = unlistedMemory(scene);
  const images = new Set<string>();
  let wakeAtMs = Infinity;
  if (desired) {
    const leavers = leaversOf(scene, desired);
    for (const task of desired.tasks.values()) {
      const decision = decideTask(task, scene, leavers, nowMs);
      memory.set(task.id, decision.memory);
      const report = decision.report && unlessHeld(decision.report, scene, decision.memory);
      // Once a manager has heard that a task has ended, no power cut may bring it back.
      if (report && !(isFinal(report.state) && scene.onDisk.restorable.has(task.id))) reports.push(report);
      if (decision.step) wanted.push(decision.step);
      if (decision.lookFor) wanted.push({ type: 'find-neighbour', name: decision.lookFor });
      if (task.desired !== 'shutdown') images.add(imageKeyOf(task));
      wakeAtMs = Math.min(wakeAtMs, decision.wakeAtMs ?? Infinity);
    }
    if (scene.isCutOff && canAct) wanted.push(...fenceUnlisted(scene, desired, memory));
    wanted.push(...releases(scene, desired, memory));
    if (!desired.isRestored) for (const step of cleanUp(scene, desired)) wanted.push(step);
  }
  const admitted = admit(canAct ? wanted : [], scene, nowMs);
  const abandon = [...scene.busy.values()].filter((step) => step.type === 'pull' && !images.has(step.name));
  return { steps: admitted.steps, abandon, reports, memory, wakeAtMs: Math.min(wakeAtMs, admitted.wakeAtMs) };
}
