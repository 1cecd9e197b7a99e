import { serviceClaim } from '../../state/claims.ts';
import { giversOf } from '../../storage/sharing.ts';
import { type Check, EFFORT, type Filter } from '../filter.ts';
import { tieCheck } from './data.ts';

/**
 * Keeps a task with its group and project. Even without a group, a task needs the containers whose namespaces or
 * volumes it shares to be on its node.
 */
export const together: Filter = {
  name: 'together',
  summary: (nodes) => `its group can't be on ${nodes}`,
  checks: (spec) => [
    tieCheck('together'),
    ...giversOf(spec).map(
      ([giver, what]): Check => ({
        kind: 'admission',
        test: ({ taken, ties }) => taken.has(serviceClaim(giver)) || ties?.company?.has(giver) === true,
        explain: ({ node }) => ({
          message: `doesn't run ${giver}, whose ${what} it shares`,
          fix: { text: `get a task of ${giver} onto ${node.name}`, effort: EFFORT.file, distance: 0.5 },
        }),
      }),
    ),
  ],
};
