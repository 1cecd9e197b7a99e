import { judgeOf } from '../scheduler/judge.ts';
import { isJob, isWanted, jobSlot } from '../state/queries.ts';
import type { Service } from '../state/records.ts';
import { retire } from '../state/tasks.ts';
import type { Transaction } from '../state/transaction.ts';
import type { Work } from '../state/work.ts';
import { Following } from './following.ts';
import { forgetOldTasks, trimHistory } from './history.ts';
import { tendJob } from './job.ts';
import { modeOf } from './modes.ts';
import { Slot } from './slot.ts';
import { advanceUpdate } from './update.ts';

function vacate(tx: Transaction, service: string, slot: string, reason: string): void {
  for (const task of tx.state.slotTasks(service, slot)) if (isWanted(task)) retire(tx, task, reason);
}

function tendService(tx: Transaction, service: Service, slots: Set<string>): void {
  const { state } = tx;
  const standingOf = modeOf(service).standingOf(state, service);
  const standings = [...slots].map((slot) => [slot, standingOf(slot, slot)] as const);
  // Those go first, since a new slot may have to wait for their tasks to stop.
  for (const [slot, standing] of standings)
    if (typeof standing === 'object') vacate(tx, service.name, slot, standing.vacate);
  for (const [slot, standing] of standings)
    if (typeof standing !== 'object') new Slot(tx, service, slot, { keepsSpec: standing === 'leave' }).tend();
}

function addSlotsOfChangedNodes(tx: Transaction, work: Work): void {
  const { state } = tx;
  for (const nodeId of work.nodes) {
    for (const task of state.tasksByNode.of(nodeId).values()) work.addSlot(task.spec.service, task.slot);
  }
  if (work.nodes.size + work.roomier.size + work.occupied.size === 0) return;
  for (const { name, spec, updating, job } of state.perNodeServices.values()) {
    if (!tx.mayDecide(name)) continue;
    // Whether its release matches any node at all is a matter for every slot, and may hang on these nodes.
    const { size } = work.nodes;
    if (
      updating &&
      size > 0 &&
      judgeOf(state, spec)
        .eligibility()
        .count(size + 1) <= size
    )
      work.services.add(name);
    // Where it may go can hang on what else is there.
    const mindsCompany = spec.placement.near ?? spec.placement.awayFrom ?? spec.container.shares;
    for (const nodeId of [...work.nodes, ...work.roomier, ...(mindsCompany ? work.occupied : [])]) {
      if (!job) work.addSlot(name, nodeId);
      else for (const run of [job.run, ...(job.older ?? [])]) work.addSlot(name, jobSlot(nodeId, run));
    }
  }
}

function changedServices(work: Work): Set<string> {
  return new Set([...work.services, ...work.slots.keys()]);
}

/** Decides what should run, for the slots that something has happened to. Where it runs is the scheduler's to decide. */
export function orchestrate(tx: Transaction, work: Work): void {
  const { state } = tx;
  tx.following = new Following(tx);
  addSlotsOfChangedNodes(tx, work);
  for (const name of changedServices(work)) {
    if ((state.postponed.has(name) && !tx.isRehearsal) || !tx.mayDecide(name)) continue;
    const service = state.services.get(name);
    const everySlot = (): Set<string> =>
      new Set([
        ...(service && !isJob(service) ? modeOf(service).slots(state, service) : []),
        ...state.slotsByService.of(name).keys(),
      ]);
    const some = work.services.has(name) ? undefined : work.slots.get(name);
    const slots = some ?? everySlot();
    if (!some) state.slotIndexes.forget(name);
    if (!service) {
      for (const slot of slots) {
        vacate(tx, name, slot, 'its service was removed');
        trimHistory(state, state.slotTasks(name, slot), 0);
      }
      continue;
    }
    if (isJob(service)) tendJob(tx, service, slots, !some);
    else tendService(tx, service, slots);
    forgetOldTasks(state, name, slots);
    if (service.updating) tx.updating.add(name);
  }
}

/** Updates judge their slots only once those have come to rest, so a step that is half taken is never seen as an outcome. */
export function advanceUpdates(tx: Transaction): void {
  for (const name of tx.updating) {
    const service = tx.state.services.get(name);
    if (service?.updating) advanceUpdate(tx, service);
  }
  tx.updating.clear();
}
