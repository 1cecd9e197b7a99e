import type { Assignment } from '../../shared/model/task.ts';
import { isTiedToOneNode } from '../state/queries.ts';
import type { Task } from '../state/records.ts';
import type { State } from '../state/state.ts';

/** What the agent may do when it has no manager to ask. */
export function autonomyOf(
  _state: State,
  { spec, slot, nodeId, run }: Task,
): Pick<Assignment, 'fenced' | 'irreplaceable'> {
  const rule = spec.placement.onDisconnect;
  if (rule === 'stop') return { fenced: true };
  return run === undefined && (rule === 'wait' || slot === nodeId || isTiedToOneNode(spec.placement))
    ? { irreplaceable: true }
    : {};
}
