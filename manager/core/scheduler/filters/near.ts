import { serviceClaim } from '../../state/claims.ts';
import { EFFORT, type Filter } from '../filter.ts';

/** `x-berth.near`: the node must run a task of each named service. */
export const near: Filter = {
  name: 'near',
  summary: (nodes) => `near not satisfied on ${nodes}`,
  checks: ({ placement }) =>
    (placement.near ?? []).map((other) => {
      const claim = serviceClaim(other);
      return {
        kind: 'admission',
        test: ({ taken }) => taken.has(claim),
        explain: ({ node }) => ({
          message: `doesn't run ${other}`,
          fix: { text: `get a task of ${other} onto ${node.name}`, effort: EFFORT.file, distance: 0.5 },
        }),
      };
    }),
};
