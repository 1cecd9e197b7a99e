import type { ContainerView, EngineSession, Neighbour, NetworkView } from '../../docker/engine.ts';
import type { TaskHooks } from '../../hooks/runner.ts';
import type { Step } from '../steps.ts';
import { runHooks, runPreStop } from './lifecycle-hooks.ts';

/** What a step learnt about its subject. */
export interface StepResult {
  container?: ContainerView | undefined;
  network?: NetworkView;
  hasImage?: boolean;
  sharedContainer?: Neighbour | undefined;
  hookFailure?: string | undefined;
}

/** Carries out one step, on the engine and through the task hooks. */
export async function perform(
  step: Step,
  engine: EngineSession,
  taskHooks: TaskHooks,
  signal: AbortSignal,
): Promise<StepResult> {
  const nothing = (): StepResult => ({});
  switch (step.type) {
    case 'inspect':
      return { container: await engine.inspect(step.name) };
    case 'create':
      return { container: await engine.create(await taskHooks.prepare(step.task, signal)) };
    case 'start': {
      const { task, container, rejoin } = step;
      const prepared = await taskHooks.prepare(task, signal, container);
      // The hooks are told even if the call fails, because the container may have started anyway.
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
    case 'find-shared-container':
      return { sharedContainer: await engine.findNeighbour?.(step.name) };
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
    case 'release-resources':
      return taskHooks.release(step.name).then(nothing);
  }
}
