// Chooses the task in which `berth exec` runs its command, or whose files `berth cp` copies.

import type { ExecRequest } from '../../shared/protocol/exec.ts';
import { isAtLeast, SINCE } from '../../shared/protocol/gates.ts';
import { InputError, Refusal } from '../../shared/util/errors.ts';
import { byName } from '../../shared/util/text.ts';
import { findNode, findService } from '../core/state/find.ts';
import { hasEnded, isWanted, stoppedReason } from '../core/state/queries.ts';
import type { Node, Task } from '../core/state/records.ts';
import type { State } from '../core/state/state.ts';
import { slotLabel, splitSlotName } from '../core/views/slots.ts';
import { isAssigned } from '../dispatcher/assignments.ts';

export interface Target {
  task: Task;
  node: Node;
  /** `demo_web.1 on n1` */
  label: string;
}

export function notAnswering({ label, node }: Target): Refusal {
  return new Refusal('unavailable', `can't reach ${label}: ${node.name} is not answering`);
}

function tasksOf(state: State, { of, slot, node }: Pick<ExecRequest, 'of' | 'slot' | 'node'>): Task[] {
  const named = state.tasks.get(of);
  if (named) {
    if (slot !== undefined || node !== undefined)
      throw new InputError('a slot or node goes with a service, not a task');
    return [named];
  }
  const nodeId = node === undefined ? undefined : findNode(state, node).id;
  return [...state.slotsByService.of(findService(state, of).name).values()]
    .flat()
    .filter((task) => slot === undefined || String(slotLabel(state, task)) === slot)
    .filter((task) => nodeId === undefined || task.nodeId === nodeId);
}

/** The service and slot that a copy is for, if no container of theirs is in use. */
export function idleTarget(
  state: State,
  asked: Pick<ExecRequest, 'of' | 'slot' | 'node'>,
): Pick<ExecRequest, 'of' | 'slot' | 'node'> | undefined {
  const request = { ...asked, ...splitSlotName(state, asked.of) };
  const isIdle = !state.tasks.get(request.of) && tasksOf(state, request).every(hasEnded);
  return isIdle ? request : undefined;
}

/**
 * Prefers the lowest slot that is up. Failing that, any running container will do: people often look into an unhealthy
 * one.
 */
export function chooseTarget(
  state: State,
  asked: Pick<ExecRequest, 'of' | 'slot' | 'node'>,
  use: 'exec' | 'copy' = 'exec',
): Target {
  const request = { ...asked, ...splitSlotName(state, asked.of) };
  if (asked.slot !== undefined && asked.slot !== request.slot)
    throw new InputError(`${asked.of} names a slot already, so it takes no other`);
  const candidates = tasksOf(state, request).flatMap((task) => {
    const node = isAssigned(task) && !hasEnded(task) && task.status.containerId && state.nodes.get(task.nodeId);
    if (!node) return [];
    const name = String(slotLabel(state, task));
    const isSilent = state.presenceOf(node.id) === 'silent';
    const rank = (isSilent ? 4 : 0) + (isWanted(task) ? 0 : 2) + (task.status.up ? 0 : 1);
    return [{ task, node, name, isSilent, rank, label: `${task.spec.service}.${name} on ${node.name}` }];
  });
  const [best] = candidates.sort((a, b) => a.rank - b.rank || byName(a, b) || b.task.serial - a.task.serial);
  if (!best) {
    const { of, slot, node } = request;
    if (state.tasks.get(of)) throw new Refusal('conflict', `task ${of} is not running`);
    const service = state.services.get(of);
    const stopped = service && stoppedReason(service);
    if (stopped) throw new Refusal('conflict', `${of} has no running task: ${stopped}`);
    const where = `${slot === undefined ? '' : ` in slot ${slot}`}${node === undefined ? '' : ` on ${node}`}`;
    throw new Refusal('conflict', `${of} has no running task${where}; see "berth ps ${of}"`);
  }
  if (best.isSilent) throw notAnswering(best);
  const { label, node } = best;
  if (!isAtLeast(node.agentVersion, SINCE[use])) {
    const message = `can't ${use === 'copy' ? 'copy the files of' : 'run a command in'} ${label}: that needs agent ${SINCE[use]} or later, and ${node.name} has ${node.agentVersion}; upgrade it`;
    throw new Refusal('conflict', message);
  }
  return best;
}
