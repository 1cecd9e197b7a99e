import { MAX_REASON_LENGTH, type TaskReport, UNRELEASED } from '../../shared/model/task.ts';
import { isFinal } from '../../shared/model/task-state.ts';
import { isAlive } from '../docker/engine.ts';
import type { TaskMemory } from './memory.ts';
import type { DesiredSet, ObservedState } from './observed-state.ts';
import { retryKey, type Step, subject } from './steps.ts';

/** Undoes what facilities hold for the tasks whose container will never run again. */
export function releases(scene: ObservedState, desired: DesiredSet, memory: Map<string, TaskMemory>): Step[] {
  if (scene.held.size === 0) return [];
  const mayRun = new Set([...scene.busy.values()].flatMap((step) => ('task' in step ? [step.task.id] : [])));
  for (const container of scene.containers.values()) {
    const { name, taskId } = container;
    if (isAlive(container) || scene.stale.has(name) || scene.busy.has(subject('container', name))) mayRun.add(taskId);
  }
  const isOver = (id: string): boolean =>
    desired.tasks.has(id) ? memory.get(id)?.outcome !== undefined : !desired.isRestored && !desired.keep.has(id);
  return [...scene.held].filter((id) => isOver(id) && !mayRun.has(id)).map((name) => ({ type: 'release', name }));
}

/** A task that has ended gives its volumes and its address to others, so it has not ended while it holds them. */
export function unlessHeld(report: TaskReport, scene: ObservedState, { ran }: TaskMemory): TaskReport | undefined {
  if (!isFinal(report.state) || !scene.held.has(report.id)) return report;
  const trouble = scene.retries.get(retryKey({ type: 'release', name: report.id }))?.reason;
  if (trouble === undefined) return undefined;
  const reason = `${UNRELEASED}: ${trouble}`.slice(0, MAX_REASON_LENGTH);
  return { ...report, state: ran ? 'running' : 'starting', reason };
}
