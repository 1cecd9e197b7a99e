import { aloneClaim, serviceClaim, stackClaim } from '../../state/claims.ts';
import { EFFORT, type Filter } from '../filter.ts';
import { holderNames } from '../holders.ts';

export const distinctHosts: Filter = {
  name: 'distinct-hosts',
  summary: (nodes) => `distinct_hosts not satisfied on ${nodes}`,
  checks({ service, stack, placement: { distinctHosts: scope } }, state) {
    // A task with no rule of its own still keeps off the node of one that asked to be its stack's only task there.
    const rivals = {
      stack: [stackClaim(stack)],
      service: [serviceClaim(service), aloneClaim(stack)],
      none: [aloneClaim(stack)],
    }[scope ?? 'none'];
    return [
      {
        kind: 'rivalry',
        test: ({ taken }) => !rivals.some((key) => taken.has(key)),
        explain: ({ node }) => ({
          message: `already runs ${holderNames(state, node.id, rivals)}, and distinct_hosts allows no second task`,
          fix: { text: 'add a node, or drop distinct_hosts', effort: EFFORT.file, distance: 0.9 },
        }),
      },
    ];
  },
};
