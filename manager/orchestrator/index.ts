import { isWanted } from '../state/queries.ts';
import type { Service } from '../state/records.ts';
import type { Turn } from '../turn.ts';
import type { Work } from '../work.ts';
import { global } from './global.ts';
import { HISTORY_OF_VACATED_SLOTS, HISTORY_PER_SLOT, trimHistory } from './history.ts';
import type { Mode } from './mode.ts';
import { replicated } from './replicated.ts';
import { tendSlot } from './slot.ts';
import { retire } from './tasks.ts';
import { advanceUpdate } from './update.ts';

export const MODES: Record<Service['mode'], Mode> = {
  replicated,
  global,
  'replicated-job': replicated,
  'global-job': global,
};

function vacate(turn: Turn, service: string, slot: string, reason: string): void {
  for (const task of turn.state.slotTasks(service, slot)) if (isWanted(task)) retire(turn, task, reason);
}

function tendService(turn: Turn, service: Service, slots: Iterable<string>): void {
  const { state } = turn;
  const standingOf = MODES[service.mode].standingOf(state, service);
  let someVacated = false;
  for (const slot of slots) {
    const standing = standingOf(slot);
    if (typeof standing === 'object') {
      vacate(turn, service.name, slot, standing.vacate);
    } else if (standing === 'fill') {
      tendSlot(turn, service, slot);
    }
    const tasks = state.slotTasks(service.name, slot);
    trimHistory(state, tasks, HISTORY_PER_SLOT);
    someVacated ||= tasks.length > 0 && !tasks.some(isWanted);
  }
  if (someVacated) {
    const vacated = [...state.slotsByService.of(service.name).values()].filter((tasks) => !tasks.some(isWanted));
    trimHistory(state, vacated.flat(), HISTORY_OF_VACATED_SLOTS);
  }
  if (service.updating) advanceUpdate(turn, service);
}

/** Decides what should run, for the slots that something has happened to. Where it runs is the scheduler's to decide. */
export function orchestrate(turn: Turn, work: Work): void {
  const { state } = turn;
  for (const nodeId of work.nodes) {
    for (const task of state.tasksByNode.of(nodeId).values()) work.addSlot(task.spec.service, task.slot);
    for (const service of state.servicesByMode.of('global').values()) {
      if (service.updating) work.services.add(service.name);
      else work.addSlot(service.name, nodeId);
    }
  }
  // Where a global service may go can hang on what else is there.
  for (const { name, spec } of state.servicesByMode.of('global').values()) {
    for (const nodeId of work.roomier) work.addSlot(name, nodeId);
    if (spec.placement.near || spec.placement.awayFrom) for (const nodeId of work.occupied) work.addSlot(name, nodeId);
  }
  for (const name of new Set([...work.services, ...work.slots.keys()])) {
    const service = state.services.get(name);
    const slots = work.services.has(name)
      ? new Set([
          ...(service ? MODES[service.mode].slots(state, service) : []),
          ...state.slotsByService.of(name).keys(),
        ])
      : (work.slots.get(name) ?? []);
    if (service) {
      tendService(turn, service, slots);
      continue;
    }
    for (const slot of slots) {
      vacate(turn, name, slot, 'its service was removed');
      trimHistory(state, state.slotTasks(name, slot), 0);
    }
  }
}
