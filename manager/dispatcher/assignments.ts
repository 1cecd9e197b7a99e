import type { Assignment } from '../../shared/model/task.ts';
import { withNetwork } from '../core/network/hand-over.ts';
import { projectOf } from '../core/scheduler/affinity/projects.ts';
import { hasEnded, isWanted } from '../core/state/queries.ts';
import type { Change, Task } from '../core/state/records.ts';
import type { State } from '../core/state/state.ts';
import { withPinnedData } from '../core/storage/pinning.ts';
import { autonomyOf } from './autonomy.ts';
import { handOver } from './hand-over.ts';

export interface Delta {
  tasks: Assignment[];
  removed: string[];
  keep?: string[];
}

/** Whether its node should hold it. The container of one that failed is kept for its logs, while the task is remembered. */
export function isAssigned(task: Task | undefined): task is Task & { nodeId: string } {
  return task?.nodeId !== undefined && (isWanted(task) || !hasEnded(task) || task.failed === true);
}

function toAssignment(state: State, task: Task): Assignment {
  const { id, slot, spec } = task;
  // An agent that has lost its memory must not run a finished task again.
  const desired = hasEnded(task) ? 'shutdown' : task.desired;
  const { stack, service } = spec;
  const handed = handOver(task);
  const { multiWriter } = spec.placement;
  const data = {
    ...withPinnedData(state, task, handed.container),
    multiWriter,
    lineage: state.services.get(service)?.lineage,
  };
  return withNetwork({ id, stack, service, slot, desired, ...handed, ...data, ...autonomyOf(state, task) }, task);
}

export function fullSet(state: State, nodeId: string): Delta {
  return {
    tasks: [...state.tasksByNode.of(nodeId).values()].filter(isAssigned).map((task) => toAssignment(state, task)),
    removed: [],
  };
}

/** What a node has to be told of some of its tasks, as they are now. */
export function deltaFor(state: State, taskIds: string[]): Delta {
  const tasks = taskIds.map((id) => state.tasks.get(id)).filter(isAssigned);
  return {
    tasks: tasks.map((task) => toAssignment(state, task)),
    removed: taskIds.filter((id) => !isAssigned(state.tasks.get(id))),
  };
}

function isNews({ before, after }: Change<'task'>): boolean {
  return isAssigned(after) && (!isAssigned(before) || before.desired !== after.desired || before.spec !== after.spec);
}

/** What each node has to be told of a commit. */
export function deltasByNode(state: State, changes: readonly Change[]): Map<string, Delta> {
  const deltas = new Map<string, Delta>();
  const deltaOf = (nodeId: string): Delta => {
    const delta = deltas.get(nodeId) ?? { tasks: [], removed: [] };
    deltas.set(nodeId, delta);
    return delta;
  };
  const held = new Set<string>();
  const told = new Set(changes.flatMap((change) => (change.kind === 'task' && isNews(change) ? change.key : [])));
  for (const change of changes) {
    if (change.kind === 'pin' && change.after && !change.before) {
      const { service, slot, nodeId, isAnonymous } = change.after;
      // The agent is to guard the volume from now on, and to bring the task and its project back after a power cut.
      const own = isAnonymous ? state.slotTasks(service, slot) : [];
      const spec = state.services.get(service)?.spec;
      const project = spec && projectOf(state, spec);
      const isFirst = project && !held.has(`${nodeId} ${project.stack}`);
      if (isFirst) held.add(`${nodeId} ${project.stack}`);
      const rest = isFirst
        ? [...project.byService.keys()].flatMap((name) => (name === service ? [] : state.tasksOf(name)))
        : [];
      for (const task of [...own, ...rest])
        if (task.nodeId === nodeId && isWanted(task) && !told.has(task.id))
          deltaOf(nodeId).tasks.push(toAssignment(state, task));
    }
    if (change.kind !== 'task') continue;
    const { before, after } = change;
    if (isAssigned(after)) {
      if (isNews(change)) deltaOf(after.nodeId).tasks.push(toAssignment(state, after));
    } else if (isAssigned(before)) {
      deltaOf(before.nodeId).removed.push(before.id);
    }
  }
  return deltas;
}
