import { isLost, occupantsOf } from '../state/queries.ts';
import type { Service, Task } from '../state/records.ts';
import type { Turn } from '../turn.ts';
import { retire } from './tasks.ts';

/** Whether a task of the new spec has yet to show that it works. Until it has, no further slot is given up. */
function isUnproven({ state, nowMs }: Turn, { status, nodeId, unplacedAtMs }: Task): boolean {
  if (unplacedAtMs !== undefined || (nodeId !== undefined && isLost(state.nodes.get(nodeId), nowMs))) return false;
  return status.state !== 'complete' && (!status.up || Boolean(status.crashes));
}

/**
 * Switches outdated slots to their successors, one at a time. Every successor is placed and fetches its image up
 * front, so a release that can't be placed or pulled stops nothing, and a slot that has to wait holds up no other.
 */
export function advanceUpdate(turn: Turn, service: Service): void {
  const { state } = turn;
  let outdated = 0;
  let switching = 0;
  const prepared: Task[] = [];
  for (const slotTasks of state.slotsByService.of(service.name).values()) {
    const { current, successor } = occupantsOf(slotTasks);
    if (!current) continue;
    if (current.spec === service.spec && isUnproven(turn, current)) switching++;
    if (current.spec === service.spec) continue;
    outdated++;
    const heard = state.presenceOf(successor?.nodeId) === 'heard';
    if (heard && successor?.spec === service.spec && successor.desired === 'ready' && successor.status.prepared) {
      prepared.push(current);
    }
  }
  if (outdated === 0) {
    state.services.put({ ...service, updating: false });
    return;
  }
  // A task that isn't serving needs no turn: a mended release has to get past a broken one.
  const idle = prepared.filter((task) => !task.status.up);
  const next = turn.isRehearsal ? prepared : idle.length > 0 || switching > 0 ? idle : prepared.slice(0, 1);
  for (const task of next) retire(turn, task, 'its service was updated');
}
