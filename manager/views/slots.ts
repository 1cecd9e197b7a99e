import { modeOf } from '../orchestrator/modes.ts';
import { baseOf, isPerNode, jobSlot, type Occupants, occupantsOf } from '../state/queries.ts';
import type { Service, Task } from '../state/records.ts';
import type { State } from '../state/state.ts';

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
