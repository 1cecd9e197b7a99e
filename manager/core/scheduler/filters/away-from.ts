import { awayFromClaim, serviceClaim } from '../../state/claims.ts';
import { holderNames } from '../explanations.ts';
import { EFFORT, type Filter } from '../filter.ts';

/** `away_from` holds in both directions. Otherwise the outcome would depend on which service was placed first. */
export const awayFrom: Filter = {
  name: 'away-from',
  summary: (nodes) => `away_from not satisfied on ${nodes}`,
  checks({ service, placement }, state) {
    const rivals = [awayFromClaim(service), ...(placement.awayFrom ?? []).map(serviceClaim)];
    return [
      {
        kind: 'admission',
        test: ({ taken }) => !rivals.some((key) => taken.has(key)),
        explain: ({ node }) => ({
          message: `runs ${holderNames(state, node.id, rivals)}, and away_from keeps the two apart`,
          fix: { text: 'add a node, or drop away_from', effort: EFFORT.file, distance: 0.9 },
        }),
      },
    ];
  },
};
