import { serviceClaim } from '../../state/claims.ts';
import { providersOf } from '../../storage/sharing.ts';
import { type Check, EFFORT, type Filter } from '../filter.ts';
import { affinityCheck } from './data.ts';

/**
 * Keeps a task with its group and project. Even without a group, a task needs the containers whose namespaces or
 * volumes it shares to be on its node.
 */
export const together: Filter = {
  name: 'together',
  summary: (nodes) => `its group can't be on ${nodes}`,
  checks: (spec) => [
    affinityCheck('together'),
    ...providersOf(spec).map(
      ([provider, what]): Check => ({
        kind: 'admission',
        test: ({ taken, affinity }) =>
          taken.has(serviceClaim(provider)) || affinity?.placedWith?.has(provider) === true,
        explain: ({ node }) => ({
          message: `doesn't run ${provider}, whose ${what} it shares`,
          fix: { text: `get a task of ${provider} onto ${node.name}`, effort: EFFORT.file, distance: 0.5 },
        }),
      }),
    ),
  ],
};
