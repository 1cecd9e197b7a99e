import { expect, test } from 'vitest';
import { openLeases } from '../../../../agent/hooks/leases/index.ts';
import { quiet } from '../../../manager/running.ts';
import { memoryState, task } from '../../support/builders.ts';
import { FakeClock } from '../../support/fakes.ts';

test("a start that began with a lease doesn't bring that back once a manager has ended it", async () => {
  const requests = [];
  const tellKeeper = async ({ leases }) => {
    requests.push(leases);
    return leases.map(({ id }) => ({ id, mayStart: true }));
  };
  const hook = await openLeases({ state: memoryState(), clock: new FakeClock(), log: quiet }, { tellKeeper });
  const leased = { ...task('db'), lease: { id: 'lease', address: '10.0.0.2' } };
  hook.assigned([leased]);
  hook.assigned([task('db')]);
  await expect(hook.prepare(leased, AbortSignal.abort(), { id: 'container' })).rejects.toThrow('not started');
  expect(requests.at(-1)).toEqual([]);
});
