import { judgeOf } from '../scheduler/judge.ts';
import { offerTo } from '../scheduler/offers.ts';
import { occupantsOf } from '../state/queries.ts';
import type { Mode } from './mode.ts';

/** A global service has a slot for each eligible node. */
export const global: Mode = {
  slots: (state) => [...state.nodes.keys()],
  standingOf(state, service) {
    const judge = judgeOf(state, service.spec);
    return (nodeId, slot) => {
      const node = state.nodes.get(nodeId);
      if (!node) return { vacate: 'its service no longer has that slot' };
      if (node.availability === 'drain') return { vacate: `${node.name} is drained` };
      const { current } = occupantsOf(state.slotTasks(service.name, slot));
      const offer = offerTo(state, node, current?.nodeId === undefined ? current : undefined);
      if (judge.verdict(offer, ['eligibility', 'admission']) === true) return 'fill';
      if (current?.nodeId === undefined) return { vacate: `${node.name} takes no task of its service` };
      const complaint = judge.complaint(offer, ['eligibility']);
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
