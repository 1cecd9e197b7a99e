import type { Assignment } from '../../shared/model/task.ts';
import { blockOf, dotted } from '../core/network/addresses.ts';
import { withNetwork } from '../core/network/assignment.ts';
import { hasJoined } from '../core/network/membership.ts';
import { isHeldOnNode, projectOf } from '../core/scheduler/affinity/projects.ts';
import type { Pin } from '../core/state/pins.ts';
import { hasEnded, isTiedToOneNode, isWanted } from '../core/state/queries.ts';
import type { Change, Task } from '../core/state/records.ts';
import type { State } from '../core/state/state.ts';
import { asOwnerOfData, withPinnedData } from '../core/storage/pinning.ts';
import { disconnectRuleOf } from '../core/storage/writers.ts';
import { assignedContainer } from './assigned-container.ts';
import { listenersFor } from './listeners.ts';

// Builds the assignments that agents are sent: a node's full set, or the delta after a commit.

/** A change to a node's set of tasks, or the whole set. */
export interface Delta {
  tasks: Assignment[];
  removed: string[];
  /** In a full set: the ids of tasks that the agent must leave as they are, although they are not listed. */
  keep?: string[];
}

/** Whether a task belongs in its node's set. A failed or stopped task stays in it, so that its container is kept for its logs. */
export function isAssigned(task: Task | undefined): task is Task & { nodeId: string } {
  return task?.nodeId !== undefined && (isWanted(task) || !hasEnded(task) || (task.failed ?? task.wasStopped) === true);
}

/** The lease that a task runs under. The two nodes use the cluster network's tunnel if both are on it. */
function leaseOf(state: State, { spec, oneOff, nodeId }: Task): Assignment['lease'] {
  const standby = state.volumes.standbyOf(oneOff?.service ?? spec.service);
  if (!standby?.isLeased || standby.liveNodeId !== nodeId) return undefined;
  const [live, other] = [state.nodes.get(nodeId), state.nodes.get(standby.nodeId)];
  const [from, address] = [live, other].map((node) => {
    const cidr = node && hasJoined(state, node) && state.network.subnets.get(node.id)?.cidr;
    return cidr ? dotted(blockOf(cidr).first + 1) : undefined;
  });
  return from && address
    ? { id: standby.leaseId, address, from }
    : { id: standby.leaseId, address: other?.address ?? '' };
}

/** The tasks whose lease a change to a standby affects. */
function tasksLeasedBy(state: State, { before, after }: Change<'standby'>): Task[] {
  const keyOf = (standby: typeof before): string =>
    String(standby?.isLeased && [standby.leaseId, standby.nodeId, standby.services]);
  const services = keyOf(before) === keyOf(after) ? [] : [...(before?.services ?? []), ...(after?.services ?? [])];
  return [...new Set(services)].flatMap((name) => state.tasksOf(name)).filter(isWanted);
}

function toAssignment(state: State, task: Task): Assignment {
  const { id, slot, spec } = task;
  // An ended task is sent as `shutdown`, so that an agent that has lost its records doesn't run it again.
  const desired = hasEnded(task) ? 'shutdown' : task.desired;
  const { stack, service } = spec;
  const resolved = assignedContainer(task);
  const { multiWriter } = spec.placement;
  const [lineage, lease] = [state.services.get(service)?.lineage, leaseOf(state, task)];
  const data = withPinnedData(state, asOwnerOfData(state, task), resolved.container);
  const rules = task.oneOff
    ? { attach: task.oneOff.attach }
    : { ...disconnectFlagsOf(state, task), ...listenersFor(state, task) };
  return withNetwork(
    { id, stack, service, slot, desired, multiWriter, lineage, lease, ...resolved, ...data, ...rules },
    task,
  );
}

export function fullSet(state: State, nodeId: string): Delta {
  return {
    tasks: [...state.tasksByNode.of(nodeId).values()].filter(isAssigned).map((task) => toAssignment(state, task)),
    removed: [],
  };
}

/** The delta that brings a node up to date on these tasks. */
export function deltaFor(state: State, taskIds: string[]): Delta {
  const tasks = taskIds.map((id) => state.tasks.get(id)).filter(isAssigned);
  return {
    tasks: tasks.map((task) => toAssignment(state, task)),
    removed: taskIds.filter((id) => !isAssigned(state.tasks.get(id))),
  };
}

/** Whether a change to a task has to be sent to its node as an assignment. */
function changesAssignment({ before, after }: Change<'task'>): boolean {
  return isAssigned(after) && (!isAssigned(before) || before.desired !== after.desired || before.spec !== after.spec);
}

/**
 * The tasks whose assignments a new pin changes: from now on the agent must guard the slot's anonymous volume, and must
 * restart the rest of the project by itself after a power cut. `seenProjects` keeps a project from being listed twice.
 */
function tasksAffectedBy(state: State, pin: Pin, seenProjects: Set<string>): Task[] {
  const { service, slot, nodeId, isAnonymous } = pin;
  const own = isAnonymous ? state.slotTasks(service, slot) : [];
  const spec = state.services.get(service)?.spec;
  const project = spec && projectOf(state, spec);
  const isFirstOfProject = project && !seenProjects.has(`${nodeId} ${project.stack}`);
  if (isFirstOfProject) seenProjects.add(`${nodeId} ${project.stack}`);
  const others = isFirstOfProject ? [...project.byService.keys()].filter((name) => name !== service) : [];
  const tasks = [...own, ...others.flatMap((name) => state.tasksOf(name))];
  return tasks.filter((task) => task.nodeId === nodeId && isWanted(task));
}

/** The delta for each node that a commit affects. */
export function deltasByNode(state: State, changes: readonly Change[]): Map<string, Delta> {
  const deltas = new Map<string, Delta>();
  const deltaOf = (nodeId: string): Delta => {
    const delta = deltas.get(nodeId) ?? { tasks: [], removed: [] };
    deltas.set(nodeId, delta);
    return delta;
  };
  const seenProjects = new Set<string>();
  const changedIds = new Set(
    changes.flatMap((change) => (change.kind === 'task' && changesAssignment(change) ? change.key : [])),
  );
  for (const task of changes.flatMap((change) => (change.kind === 'standby' ? tasksLeasedBy(state, change) : [])))
    if (isAssigned(task) && !changedIds.has(task.id)) deltaOf(task.nodeId).tasks.push(toAssignment(state, task));
  for (const { kind, key, before, after } of changes) {
    if (kind === 'pin' && after && !before) {
      for (const task of tasksAffectedBy(state, after, seenProjects))
        if (!changedIds.has(task.id)) deltaOf(after.nodeId).tasks.push(toAssignment(state, task));
    } else if (kind === 'task' && isAssigned(after)) {
      if (changedIds.has(key)) deltaOf(after.nodeId).tasks.push(toAssignment(state, after));
    } else if (kind === 'task' && isAssigned(before)) {
      deltaOf(before.nodeId).removed.push(before.id);
    }
  }
  return deltas;
}

/**
 * What an agent does with a task when it has no manager. It stops a `fenced` task. It restarts an `irreplaceable` one
 * by itself, since no other node can have been given a copy.
 */
function disconnectFlagsOf(state: State, task: Task): Pick<Assignment, 'fenced' | 'irreplaceable'> {
  const { spec, slot, nodeId, run } = task;
  const service = state.services.get(spec.service);
  const rule = service && disconnectRuleOf(state, { ...service, spec }, nodeId);
  if (spec.placement.onDisconnect === 'stop') return { fenced: true };
  return run === undefined &&
    (rule === 'wait' || slot === nodeId || isTiedToOneNode(spec.placement) || isHeldOnNode(state, task))
    ? { irreplaceable: true }
    : {};
}
