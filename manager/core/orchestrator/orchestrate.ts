import { judgeOf } from '../scheduler/judge.ts';
import { isJob, isStopped, isWanted, jobSlot } from '../state/queries.ts';
import type { Service } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { retire } from '../state/tasks.ts';
import type { Transaction } from '../state/transaction.ts';
import type { Work } from '../state/work.ts';
import { reconcileJob } from './job.ts';
import { modeOf } from './modes.ts';
import { Relocator } from './relocator.ts';
import { Slot } from './slot.ts';
import { reconcileStopped } from './stopped.ts';
import { forgetOldTasks, trimHistory } from './task-history.ts';
import { advanceUpdate } from './update.ts';

function vacate(tx: Transaction, service: string, slot: string, reason: string): void {
  for (const task of tx.state.slotTasks(service, slot)) if (isWanted(task)) retire(tx, task, reason);
}

function reconcileService(tx: Transaction, service: Service, slots: Set<string>, relocator: Relocator): void {
  const intentOf = modeOf(service).intents(tx.state, service);
  const intents = [...slots].map((slot) => [slot, intentOf(slot, slot)] as const);
  // Slots are vacated first, since a new slot may have to wait for their tasks to stop.
  for (const [slot, intent] of intents) if (typeof intent === 'object') vacate(tx, service.name, slot, intent.vacate);
  for (const [slot, intent] of intents) {
    if (typeof intent !== 'object')
      new Slot(tx, service, slot, { keepsSpec: intent === 'freeze', relocator }).reconcile();
  }
}

/** For tasks that have no service: those of a removed one, and one-off tasks, which stay while their client does. */
function reconcileRemovedService(tx: Transaction, name: string, slots: Set<string>): void {
  for (const slot of slots) {
    const isOneOff = tx.state.slotTasks(name, slot).some(({ oneOff }) => tx.state.services.get(oneOff?.service));
    if (!isOneOff) vacate(tx, name, slot, 'its service was removed');
    trimHistory(tx.state, tx.state.slotTasks(name, slot), 0);
  }
}

/** Adds the slots that have tasks on a changed node, and each global service's slot for that node. */
function addSlotsOfChangedNodes(tx: Transaction, work: Work): void {
  const { state } = tx;
  for (const nodeId of work.nodes) {
    for (const task of state.tasksByNode.of(nodeId).values()) work.addSlot(task.spec.service, task.slot);
  }
  if (work.nodes.size + work.roomier.size + work.occupied.size === 0) return;
  for (const { name, spec, updating, job } of state.perNodeServices.values()) {
    if (!tx.mayDecide(name)) continue;
    // Every slot depends on whether the new release matches any node at all, and these nodes may have changed that.
    const { size } = work.nodes;
    const eligibility = updating && size > 0 ? judgeOf(state, spec).eligibility() : undefined;
    if (eligibility && eligibility.count(size + 1) <= size) work.services.add(name);
    const dependsOnNeighbours = spec.placement.near ?? spec.placement.awayFrom ?? spec.container.shares;
    for (const nodeId of [...work.nodes, ...work.roomier, ...(dependsOnNeighbours ? work.occupied : [])]) {
      if (!job) work.addSlot(name, nodeId);
      else for (const run of [job.run, ...(job.older ?? [])]) work.addSlot(name, jobSlot(nodeId, run));
    }
  }
}

/** The slots that a service should have, and those that still have tasks. A job adds its own, for each run. */
function allSlotsOf(state: State, name: string): Set<string> {
  const service = state.services.get(name);
  const wanted = service && !isJob(service) ? modeOf(service).slots(state, service) : [];
  return new Set([...wanted, ...state.slotsByService.of(name).keys()]);
}

/** Decides which tasks should exist, in the slots that `work` names. The scheduler then decides where they run. */
export function orchestrate(tx: Transaction, work: Work): void {
  const { state } = tx;
  const relocator = new Relocator(tx);
  addSlotsOfChangedNodes(tx, work);
  for (const name of new Set([...work.services, ...work.slots.keys()])) {
    if (tx.postponed.has(name) || !tx.mayDecide(name)) continue;
    const service = state.services.get(name);
    const changedSlots = work.services.has(name) ? undefined : work.slots.get(name);
    const slots = changedSlots ?? allSlotsOf(state, name);
    if (!changedSlots) state.slotIndexes.forget(name);
    if (!service) {
      reconcileRemovedService(tx, name, slots);
      continue;
    }
    if (isStopped(service)) reconcileStopped(tx, service, slots);
    else if (isJob(service)) reconcileJob(tx, service, slots, !changedSlots);
    else reconcileService(tx, service, slots, relocator);
    if (!isStopped(service)) forgetOldTasks(state, name, slots);
    if (service.updating) tx.updating.add(name);
  }
}

/**
 * Advances the updates of the services that were reconciled. It runs only once their slots have come to rest, so that
 * an update never takes a half-finished step for an outcome.
 */
export function advanceUpdates(tx: Transaction): void {
  for (const name of tx.updating) {
    const service = tx.state.services.get(name);
    if (service?.updating) advanceUpdate(tx, service);
  }
  tx.updating.clear();
}
