import { judgeOf } from '../scheduler/judge.ts';
import { offerTo } from '../scheduler/offers.ts';
import { isPerNode, occupantsOf } from '../state/queries.ts';
import type { Service } from '../state/records.ts';
import type { State } from '../state/state.ts';

/**
 * What should become of a slot.
 * - `fill`: it should have a task of the service's spec.
 * - `freeze`: it keeps a task, of the spec that it runs now.
 * - `vacate`: its tasks are stopped, for that reason.
 */
export type SlotIntent = 'fill' | 'freeze' | { vacate: string };

/** What sets replicated and global services apart: which slots they have. */
export interface Mode {
  /** Every slot that may be wanted. */
  slots(state: State, service: Service): string[];
  /** `base` is one of `slots`. `slot` is the name that its tasks have, which for a job includes the run. */
  intents(state: State, service: Service): (base: string, slot: string) => SlotIntent;
}

/** The replica numbers of a replicated service, lowest first. */
export function slotNumbers({ replicas, skippedSlots }: Service): number[] {
  const skipped = new Set(skippedSlots);
  return Array.from({ length: replicas + skipped.size }, (_, index) => index + 1).filter((slot) => !skipped.has(slot));
}

const skippedSets = new WeakMap<number[], Set<number>>();

/** A replicated service has a numbered slot for each replica. */
export const replicated: Mode = {
  slots: (_state: State, service: Service) => slotNumbers(service).map(String),
  intents(_state, { replicas, skippedSlots }) {
    const skipped = skippedSets.get(skippedSlots) ?? new Set(skippedSlots);
    skippedSets.set(skippedSlots, skipped);
    return (slot) => {
      const number = /^\d{1,7}$/.test(slot) ? Number(slot) : Infinity;
      return number <= replicas + skipped.size && !skipped.has(number)
        ? 'fill'
        : { vacate: 'its service was scaled down' };
    };
  },
};

/** A global service has a slot for each eligible node. */
const global: Mode = {
  slots: (state) => [...state.nodes.keys()],
  intents(state, service) {
    const judge = judgeOf(state, service.spec);
    return (nodeId, slot) => {
      const node = state.nodes.get(nodeId);
      if (!node) return { vacate: 'its service no longer has that slot' };
      if (node.availability === 'drain') return { vacate: `${node.name} is drained` };
      const { current } = occupantsOf(state.slotTasks(service.name, slot));
      const offer = offerTo(state, node, current?.nodeId === undefined ? current : undefined);
      if (judge.verdictOfKinds(offer, ['eligibility', 'admission']) === true) return 'fill';
      if (current?.nodeId === undefined) return { vacate: `${node.name} takes no task of its service` };
      const complaint = judge.firstObjectionMessage(offer, ['eligibility']);
      if (complaint === undefined) return 'fill';
      // A release that matches no node at all is probably a typo, and must not take the service off every node.
      if (current.spec !== service.spec) {
        if (service.job || service.update?.state === 'paused') return 'fill';
        if (judge.eligibility().count(1) === 0) return 'freeze';
      }
      return { vacate: `it no longer fits ${node.name}: ${complaint}` };
    };
  },
};

export function modeOf(service: Service): Mode {
  return isPerNode(service) ? global : replicated;
}
