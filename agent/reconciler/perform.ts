import {
  type ContainerView,
  type EngineError,
  type EngineSession,
  type Neighbour,
  type NetworkView,
  networksOf,
} from '../docker/engine.ts';
import type { TaskHooks } from '../hooks/runner.ts';
import { runHooks, runPreStop } from './lifecycle-hooks.ts';
import type { TaskMemory } from './memory.ts';
import type { ObservedState } from './observed-state.ts';
import { afterStart } from './restart.ts';
import { retryKey, STEP_TYPES, type Step, subjectOf } from './steps.ts';

const FIRST_RETRY_MS = 250;
const MAX_RETRY_MS = 30_000;
/** A service is down while it is held, and the user who mends the cause is watching. */
const MAX_HELD_RETRY_MS = 3000;

/** What a step showed of its subject. */
export interface Finding {
  container?: ContainerView | undefined;
  network?: NetworkView;
  hasImage?: boolean;
  neighbour?: Neighbour | undefined;
  hookFailure?: string | undefined;
}

export async function perform(
  step: Step,
  engine: EngineSession,
  taskHooks: TaskHooks,
  signal: AbortSignal,
): Promise<Finding> {
  const nothing = (): Finding => ({});
  switch (step.type) {
    case 'inspect':
      return { container: await engine.inspect(step.name) };
    case 'create':
      return { container: await engine.create(await taskHooks.prepare(step.task, signal)) };
    case 'start': {
      const { task, container, rejoin } = step;
      const prepared = await taskHooks.prepare(task, signal, container);
      // A call that fails may have started it all the same.
      await engine.start(prepared, container, rejoin).finally(() => taskHooks.afterStart(task));
      return {};
    }
    case 'post-start':
      return { hookFailure: await runHooks('post_start', step.forTask, step.container, engine) };
    case 'stop': {
      const { forTask, container } = step;
      const hookFailure = forTask?.container.settings?.preStop && (await runPreStop(forTask, container, engine));
      await engine.stop(container);
      return { hookFailure };
    }
    case 'find-neighbour':
      return { neighbour: await engine.findNeighbour?.(step.name) };
    case 'remove':
      await taskHooks.beforeRemove(step.container);
      return engine.remove(step.container).then(nothing);
    case 'find-image':
      return { hasImage: await taskHooks.images.has(step.forTask, engine) };
    case 'pull':
      return taskHooks.images.fetch(step.forTask, engine, signal).then(() => ({ hasImage: true }));
    case 'ensure-network':
      return { network: await engine.ensureNetwork(step.network, step.stack) };
    case 'remove-network':
      return engine.removeNetwork(step.network).then(nothing);
    case 'release':
      return taskHooks.release(step.name).then(nothing);
  }
}

/** Changes the memory of each task that was waiting for this step. Other replicas have no part in its trouble. */
function tellTasks(scene: ObservedState, step: Step, change: (memory: TaskMemory) => TaskMemory): void {
  const awaited = subjectOf(step);
  for (const [id, memory] of scene.memory) {
    if ('task' in step ? id === step.task.id : memory.awaits === awaited) scene.memory.set(id, change(memory));
  }
}

export function noteBegun(scene: ObservedState, step: Step): void {
  scene.busy.set(subjectOf(step), step);
  if (step.type === 'inspect') scene.stale.delete(step.name);
  if (step.type === 'find-neighbour') scene.neighbours.set(step.name, 'asked');
}

export function noteSuccess(scene: ObservedState, step: Step, finding: Finding): void {
  const { container, network, hasImage, neighbour, hookFailure } = finding;
  scene.busy.delete(subjectOf(step));
  scene.retries.delete(retryKey(step));
  switch (step.type) {
    case 'inspect':
    case 'create':
    case 'remove':
      if (container) scene.containers.set(step.name, container);
      else scene.containers.delete(step.name);
      return;
    case 'start':
      tellTasks(scene, step, (memory) => ({ ...afterStart(memory), rejoin: false }));
      scene.stale.add(step.name);
      return;
    case 'post-start':
      tellTasks(scene, step, (memory) => ({ ...memory, hooked: step.container.startedAt, hookFailure }));
      return;
    case 'stop':
      scene.stale.add(step.name);
      return;
    case 'find-neighbour':
      // Otherwise it changed while the answer was on its way.
      if (scene.neighbours.has(step.name)) scene.neighbours.set(step.name, neighbour ?? 'absent');
      return;
    case 'find-image':
    case 'pull':
      tellTasks(scene, step, (memory) => ({ ...memory, image: hasImage ? 'present' : 'missing' }));
      return;
    case 'ensure-network':
    case 'remove-network':
      if (network) scene.networks.set(step.name, network);
      else scene.networks.delete(step.name);
      return;
  }
}

export function noteFailure(scene: ObservedState, step: Step, { kind, message }: EngineError, nowMs: number): void {
  scene.busy.delete(subjectOf(step));
  const about = STEP_TYPES[step.type].kind;
  if (about === 'container') scene.stale.add(step.name);
  if (about === 'neighbour') scene.neighbours.delete(step.name);
  const servesTasks = 'task' in step || about === 'image' || step.type === 'ensure-network';
  if (kind === 'refused' && servesTasks) {
    // An image that could not be pulled may have been loaded by hand before the next try.
    const image = (memory: TaskMemory): TaskMemory['image'] => (about === 'image' ? undefined : memory.image);
    tellTasks(scene, step, (memory) => ({ ...memory, refusal: message, image: image(memory) }));
    scene.retries.delete(retryKey(step));
    return;
  }
  if (kind === 'image-gone') tellTasks(scene, step, (memory) => ({ ...memory, image: undefined }));
  if (kind === 'network-gone' && 'task' in step) {
    for (const { name } of networksOf(step.task)) scene.networks.delete(name);
    tellTasks(scene, step, (memory) => ({ ...memory, rejoin: true }));
  }
  // Retries that nothing came back for would pile up.
  for (const [key, { atMs }] of scene.retries) if (nowMs > atMs + 10 * MAX_RETRY_MS) scene.retries.delete(key);
  const failures = scene.retries.get(retryKey(step))?.failures ?? 0;
  const atMs = nowMs + Math.min(FIRST_RETRY_MS * 2 ** failures, kind === 'held' ? MAX_HELD_RETRY_MS : MAX_RETRY_MS);
  scene.retries.set(retryKey(step), { failures: failures + 1, atMs, reason: message });
}
