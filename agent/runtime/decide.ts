import type { TaskReport } from '../../shared/model/task.ts';
import { decideTask, hostPortsOf, type Leaver } from './decide-task.ts';
import { type ContainerView, imageKeyOf, isAlive, networksOf } from './engine.ts';
import type { TaskMemory } from './memory.ts';
import type { DesiredSet, Scene } from './scene.ts';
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

function leaversOf(scene: Scene, desired: DesiredSet): Leaver[] {
  return [...scene.containers.values()].flatMap((container) => {
    const { name, taskId } = container;
    const task = desired.tasks.get(taskId);
    if (task?.desired !== 'shutdown' && !isOrphan(container, desired)) return [];
    const doing = scene.busy.get(subject('container', name))?.type;
    const mayHaveStarted = doing === 'start' || doing === 'inspect' || scene.stale.has(name);
    if (!isAlive(container) && !mayHaveStarted) return [];
    const ports = new Set([
      ...container.ports.map((port) => `${port.published}/${port.protocol}`),
      ...container.networks.filter((network) => network === 'host'),
      ...(task ? hostPortsOf(task) : []),
    ]);
    return [{ name, slot: name.slice(0, -taskId.length - 1), ports }];
  });
}

function* cleanUp(scene: Scene, desired: DesiredSet): Generator<Step> {
  const used = new Set<string>();
  for (const container of scene.containers.values()) {
    const { name } = container;
    for (const network of container.networks) used.add(network);
    if (!isOrphan(container, desired) || scene.stale.has(name) || container.status === 'removing') continue;
    yield { type: isAlive(container) ? 'stop' : 'remove', name, container };
  }
  const tasks = [...desired.tasks.values()].filter((task) => task.desired !== 'shutdown');
  for (const step of scene.busy.values()) if ('task' in step) tasks.push(step.task);
  for (const task of tasks) for (const { name } of networksOf(task)) used.add(name);
  for (const network of scene.networks.values()) {
    if (network.isOurs && !used.has(network.name)) yield { type: 'remove-network', name: network.name, network };
  }
}

/** Keeps the steps whose subject is free, whose retry is due, and whose type is below its bound. */
function admit(wanted: Step[], scene: Scene, nowMs: number): Pick<Decision, 'steps' | 'wakeAtMs'> {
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
export function decide(scene: Scene, nowMs: number): Decision {
  const { desired } = scene;
  const canAct = scene.listed && scene.outage === undefined;
  const wanted = [...scene.stale].map((name): Step => ({ type: 'inspect', name }));
  const reports: TaskReport[] = [];
  const memory = new Map([...scene.memory].filter(([id]) => !desired || desired.keep.has(id)));
  const images = new Set<string>();
  let wakeAtMs = Infinity;
  if (desired) {
    const leavers = leaversOf(scene, desired);
    for (const task of desired.tasks.values()) {
      const decision = decideTask(task, scene, leavers, nowMs);
      memory.set(task.id, decision.memory);
      if (decision.report) reports.push(decision.report);
      if (decision.step) wanted.push(decision.step);
      if (task.desired !== 'shutdown') images.add(imageKeyOf(task));
      wakeAtMs = Math.min(wakeAtMs, decision.wakeAtMs ?? Infinity);
    }
    for (const step of cleanUp(scene, desired)) wanted.push(step);
  }
  const admitted = admit(canAct ? wanted : [], scene, nowMs);
  const abandon = [...scene.busy.values()].filter((step) => step.type === 'pull' && !images.has(step.name));
  return { steps: admitted.steps, abandon, reports, memory, wakeAtMs: Math.min(wakeAtMs, admitted.wakeAtMs) };
}
