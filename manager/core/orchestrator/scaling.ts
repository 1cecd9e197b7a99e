import { groupOf } from '../scheduler/affinity/groups.ts';
import { isPlain } from '../scheduler/affinity/projects.ts';
import { isLost, jobSlot, occupantsOf } from '../state/queries.ts';
import type { Service } from '../state/records.ts';
import type { Transaction } from '../state/transaction.ts';
import { dataOf, isAnonymousData, pinsOn } from '../storage/mounts.ts';
import { slotNumbers } from './modes.ts';

/**
 * The slots to keep when scaling down: those that are up, spread as evenly as possible, and then the lowest numbers.
 */
function survivors({ state, nowMs }: Transaction, service: Service, replicas: number): number[] {
  // Some services must keep their lowest slots: a later scale-up or deploy looks for data there, groups pair their
  // slots by number, and slot 1 is the one that was placed with its project.
  if (
    groupOf(state, service.spec) ||
    (replicas === 1 && isPlain(service) && state.servicesByStack.of(service.stack).size > 1) ||
    dataOf(state, service.spec).some((each) => isAnonymousData(each) || pinsOn(state, undefined, each))
  )
    return slotNumbers(service).slice(0, replicas);
  const perNode = new Map<string | undefined, number>();
  const ranked = slotNumbers(service).map((slot) => {
    const name = service.job ? jobSlot(String(slot), service.job.run) : String(slot);
    const { current } = occupantsOf(state.slotTasks(service.name, name));
    const serving = current?.status.up && !isLost(state.nodes.get(current.nodeId), nowMs);
    const nodeId = serving ? current.nodeId : undefined;
    const place = (perNode.get(nodeId) ?? 0) + 1;
    perNode.set(nodeId, place);
    return { slot, health: serving ? 0 : current?.nodeId ? 1 : 2, place };
  });
  ranked.sort((a, b) => a.health - b.health || a.place - b.place || a.slot - b.slot);
  return ranked.slice(0, replicas).map(({ slot }) => slot);
}

/** The service scaled to that many replicas. Scaling up takes the lowest free slot numbers. */
export function resized(tx: Transaction, service: Service, replicas: number): Service {
  if (replicas >= service.replicas) {
    return { ...service, replicas, skippedSlots: service.skippedSlots.slice(replicas - service.replicas) };
  }
  const kept = new Set(survivors(tx, service, replicas));
  const highest = [...kept].reduce((a, b) => Math.max(a, b), 0);
  const skippedSlots = Array.from({ length: highest }, (_, index) => index + 1).filter((slot) => !kept.has(slot));
  return { ...service, replicas, skippedSlots };
}
