import type { Assignment } from '../../shared/model/task.ts';
import { isHeldOnNode } from '../core/scheduler/affinity/projects.ts';
import { isTiedToOneNode } from '../core/state/queries.ts';
import type { Task } from '../core/state/records.ts';
import type { State } from '../core/state/state.ts';
import { disconnectRuleOf } from '../core/storage/writers.ts';

/**
 * What an agent does with a task when it has no manager. It stops a `fenced` task. It restarts an `irreplaceable` one
 * by itself, since no other node can have been given a copy.
 */
export function autonomyOf(state: State, task: Task): Pick<Assignment, 'fenced' | 'irreplaceable'> {
  const { spec, slot, nodeId, run } = task;
  const service = state.services.get(spec.service);
  const rule = service && disconnectRuleOf(state, { ...service, spec }, nodeId);
  if (spec.placement.onDisconnect === 'stop') return { fenced: true };
  return run === undefined &&
    (rule === 'wait' || slot === nodeId || isTiedToOneNode(spec.placement) || isHeldOnNode(state, task))
    ? { irreplaceable: true }
    : {};
}
