import { modeOf } from '../orchestrator/modes.ts';
import { replicated } from '../orchestrator/replicated.ts';
import { baseOf, isPerNode, jobSlot, type Occupants, occupantsOf } from '../state/queries.ts';
import type { Service, Task } from '../state/records.ts';
import type { SlotTasks } from '../state/slot-index.ts';
import type { State } from '../state/state.ts';
import { isServing } from './reasons.ts';

export interface FilledSlot extends Occupants {
  current: Task;
}

/** The slots that count as desired; of a job, those of its latest run. A global service wants nothing of a node that is down. */
export function desiredSlots(state: State, service: Service): FilledSlot[] {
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
 * The desired slots again, at the cost of those that have changed. `settled` counts the ones that serve the service's
 * spec with no successor, and `others` has the rest.
 */
export function slotsAtAGlance(state: State, service: Service): { settled: number; others: FilledSlot[] } {
  const { name, spec, mode, replicas, skippedSlots, job } = service;
  const standingOf = replicated.standingOf(state, service);
  const isDesired = (base: string): boolean =>
    isPerNode(service) ? state.nodes.get(base)?.status === 'ready' : standingOf(base, base) === 'fill';
  const classify = (tasks: SlotTasks): 'settled' | 'other' | undefined => {
    const { current, successor } = occupantsOf(tasks);
    if (!current || current.run !== job?.run) return undefined;
    if (successor || current.spec !== spec || !isServing(state, current) || current.run !== undefined) return 'other';
    return isDesired(current.slot) ? 'settled' : undefined;
  };
  const tally = state.slotIndexes.of(name, 'glance', [spec, mode, replicas, skippedSlots, job?.run], classify);
  const placeOf = (base: string): number => (isPerNode(service) ? state.nodeIndex.numberOf(base) : Number(base));
  const others = [...tally.of('other').values()]
    .map((tasks) => occupantsOf(tasks) as FilledSlot)
    .filter(({ current }) => isDesired(baseOf(current)))
    .sort((a, b) => placeOf(baseOf(a.current)) - placeOf(baseOf(b.current)));
  return { settled: tally.of('settled').size, others };
}

/** A global service that has, or is about to have, no task of its spec anywhere. */
export function matchesNoNode(state: State, service: Service, slots: FilledSlot[]): boolean {
  if (!isPerNode(service) || service.job?.run === 0 || service.job?.isQueued) return false;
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

const collator = new Intl.Collator('en', { numeric: true });

/** n2 before n10. */
export function byName(a: { name: string }, b: { name: string }): number {
  return collator.compare(a.name, b.name);
}
