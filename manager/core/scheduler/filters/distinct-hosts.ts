import { distinctHostsClaim, serviceClaim, stackClaim } from '../../state/claims.ts';
import { holderNames } from '../explanations.ts';
import { EFFORT, type Filter } from '../filter.ts';

/** `x-berth.distinct_hosts`: one task of the service, or of the whole stack, on each node. */
export const distinctHosts: Filter = {
  name: 'distinct-hosts',
  summary: (nodes) => `distinct_hosts not satisfied on ${nodes}`,
  checks({ service, stack, placement: { distinctHosts: scope } }, state) {
    // Even a task without the setting must avoid a node where a task of its stack has `distinct_hosts: stack`.
    const rivals = {
      stack: [stackClaim(stack)],
      service: [serviceClaim(service), distinctHostsClaim(stack)],
      none: [distinctHostsClaim(stack)],
    }[scope ?? 'none'];
    return [
      {
        kind: 'conflict',
        test: ({ taken }) => !rivals.some((key) => taken.has(key)),
        explain: ({ node }) => ({
          message: `already runs ${holderNames(state, node.id, rivals)}, and distinct_hosts allows no second task`,
          fix: { text: 'add a node, or drop distinct_hosts', effort: EFFORT.file, distance: 0.9 },
        }),
      },
    ];
  },
};
