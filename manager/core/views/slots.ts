// A service's slots as the views count, name and sort them.

import { modeOf, replicated } from '../orchestrator/modes.ts';
import { baseOf, isPerNode, isStopped, jobSlot, type Occupants, occupantsOf } from '../state/queries.ts';
import type { Service, Task } from '../state/records.ts';
import type { SlotTasks } from '../state/slot-index.ts';
import type { State } from '../state/state.ts';
import { isServing } from './reasons.ts';

/** A slot that has a task. */
export interface FilledSlot extends Occupants {
  current: Task;
}

/**
 * The slots that count as desired. For a job they are those of its latest run; a global service has none on a node that
 * is down.
 */
export function desiredSlots(state: State, service: Service): FilledSlot[] {
  if (isStopped(service)) return [];
  return modeOf(service)
    .slots(state, service)
    .flatMap((base) => {
      const { current, successor } = occupantsOf(
        state.slotTasks(service.name, service.job ? jobSlot(base, service.job.run) : base),
      );
      const away = isPerNode(service) && state.nodes.get(base)?.status !== 'ready';
      return current && !away ? [{ current, successor }] : [];
    });
}

/**
 * Like `desiredSlots`, but reads only the slots that have changed since the last call. `settled` counts those that
 * serve the service's spec and have no successor, and `others` has the rest.
 */
export function summarizeSlots(state: State, service: Service): { settled: number; others: FilledSlot[] } {
  const { name, spec, mode, replicas, skippedSlots, job } = service;
  const intentOf = replicated.intents(state, service);
  const isDesired = (base: string): boolean =>
    isPerNode(service) ? state.nodes.get(base)?.status === 'ready' : intentOf(base, base) === 'fill';
  const classify = (tasks: SlotTasks): 'settled' | 'other' | undefined => {
    const { current, successor } = occupantsOf(tasks);
    if (!current || current.run !== job?.run) return undefined;
    if (successor || current.spec !== spec || !isServing(state, current) || current.run !== undefined) return 'other';
    return isDesired(current.slot) ? 'settled' : undefined;
  };
  const index = state.slotIndexes.of(name, 'glance', [spec, mode, replicas, skippedSlots, job?.run], classify);
  const placeOf = (base: string): number => (isPerNode(service) ? state.nodeIndex.numberOf(base) : Number(base));
  const others = [...index.of('other').values()]
    .map((tasks) => occupantsOf(tasks) as FilledSlot)
    .filter(({ current }) => isDesired(baseOf(current)))
    .sort((a, b) => placeOf(baseOf(a.current)) - placeOf(baseOf(b.current)));
  return { settled: index.of('settled').size, others };
}

/** Whether a global service has no task of its current spec on any node, and none is coming. */
export function matchesNoNode(state: State, service: Service, slots: FilledSlot[]): boolean {
  if (!isPerNode(service) || isStopped(service) || service.job?.run === 0 || service.job?.isQueued) return false;
  const isFrozen = service.job !== undefined || service.update?.state === 'paused';
  return !slots.some(
    ({ current, successor = current }) =>
      isFrozen || successor.spec === service.spec || state.presenceOf(current.nodeId) !== 'heard',
  );
}

/** A replica's number, or the name of a global task's node. */
export function slotLabel(state: State, task: Task): number | string {
  const base = baseOf(task);
  return state.nodes.get(base)?.name ?? (/^\d+$/.test(base) ? Number(base) : base);
}

/**
 * Parses a slot's name as `ps` and `logs` print it: `demo_web.2` or `demo_web.n1`. A service with that whole name wins.
 */
export function splitSlotName(state: State, name: string): { of: string; slot?: string } {
  if (state.services.get(name)) return { of: name };
  // The names of services and of nodes may both have dots, so try the longest service name first.
  for (let dot = name.lastIndexOf('.'); dot > 0; dot = name.lastIndexOf('.', dot - 1)) {
    if (state.services.get(name.slice(0, dot))) return { of: name.slice(0, dot), slot: name.slice(dot + 1) };
  }
  return { of: name };
}
