import { plural } from '../../../../shared/util/quantity.ts';
import { serviceClaim } from '../../state/claims.ts';
import { EFFORT, type Filter } from '../filter.ts';

/** `deploy.placement.max_replicas_per_node`. */
export const maxReplicas: Filter = {
  name: 'max-replicas',
  summary: (nodes) => `max replicas per node limit exceeded on ${nodes}`,
  checks({ service, placement: { maxReplicasPerNode: limit } }) {
    if (limit === undefined) return [];
    const claim = serviceClaim(service);
    return [
      {
        kind: 'conflict',
        test: ({ taken }) => (taken.get(claim) ?? 0) < limit,
        explain: ({ taken }) => ({
          message: `has ${plural(taken.get(claim) ?? 0, 'replica')}, and max_replicas_per_node is ${limit}`,
          fix: { text: `raise max_replicas_per_node to ${(taken.get(claim) ?? 0) + 1}`, effort: EFFORT.file },
        }),
      },
    ];
  },
};
