import { MODES } from '../orchestrator/index.ts';
import { type Occupants, occupantsOf } from '../state/queries.ts';
import type { Service, Task } from '../state/records.ts';
import type { State } from '../state/state.ts';

export interface FilledSlot extends Occupants {
  current: Task;
  tasks: readonly Task[];
}

/** The slots that count as desired. A global service wants nothing of a node that is down. */
export function desiredSlots(state: State, service: Service): FilledSlot[] {
  return MODES[service.mode].slots(state, service).flatMap((slot) => {
    const tasks = state.slotTasks(service.name, slot);
    const { current, successor } = occupantsOf(tasks);
    const away = service.mode === 'global' && state.nodes.get(slot)?.status !== 'ready';
    return current && !away ? [{ current, successor, tasks }] : [];
  });
}

/** A replica's number, or the name of a global task's node. */
export function slotLabel(state: State, { slot }: Task): number | string {
  return state.nodes.get(slot)?.name ?? (/^\d+$/.test(slot) ? Number(slot) : slot);
}

const collator = new Intl.Collator('en', { numeric: true });

/** n2 before n10. */
export function byName(a: { name: string }, b: { name: string }): number {
  return collator.compare(a.name, b.name);
}
