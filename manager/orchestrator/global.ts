import { judgeOf } from '../scheduler/judge.ts';
import { occupantsOf } from '../state/queries.ts';
import type { Node, Spec } from '../state/records.ts';
import type { State } from '../state/state.ts';
import type { Mode } from './mode.ts';

function isEligible(state: State, spec: Spec, node: Node): boolean {
  const judge = judgeOf(state, spec);
  return judge.passesAll('eligibility', judge.offer(node));
}

/** A slot for each eligible node. */
export const global: Mode = {
  slots: (state) => [...state.nodes.keys()],
  standingOf(state, service) {
    const judge = judgeOf(state, service.spec);
    let matchesSomeNode: boolean | undefined;
    return (nodeId) => {
      const node = state.nodes.get(nodeId);
      if (!node) return { vacate: 'its service no longer has that slot' };
      if (node.availability === 'drain') return { vacate: `${node.name} is drained` };
      const { current } = occupantsOf(state.slotTasks(service.name, nodeId));
      if (isEligible(state, service.spec, node)) {
        return judge.passesAll('admission', judge.offer(node)) ? 'fill' : 'keep';
      }
      // A release that matches no node at all is a typo, and must not take the service off every node.
      if (current?.nodeId && current.spec !== service.spec && isEligible(state, current.spec, node)) {
        matchesSomeNode ??= [...state.nodes.values()].some((other) => isEligible(state, service.spec, other));
        if (!matchesSomeNode) return 'leave';
      }
      return { vacate: `${node.name} no longer matches its service` };
    };
  },
};
