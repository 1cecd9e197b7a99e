// `x-berth.snapshot` and `x-berth.standby` in plans, exports and the API.
import { expect, test } from 'vitest';
import { cluster, deploy, ok, project, roundTrip } from './support.ts';

const file = (keys) => project(`name: demo\nservices:\n  db: { image: app, x-berth: { ${keys} } }`);

test('a plan names the changed keys, hides the command, and replaces no task', async () => {
  const { admin } = await cluster();
  await deploy(file('snapshot: false'));
  const tasks = async () => (await admin.call('GET', '/v1/tasks')).map(({ id }) => id);
  const before = await tasks();
  const changed = file(
    'snapshot: { before: [sh, -c, canary, a], keep: { daily: 7 }, max_folder_size: 1g }, standby: true',
  );
  const plans = [await ok('plan', '-f', changed), await ok('plan', '-f', changed, '--json')];
  for (const text of [
    'snapshot.before',
    'snapshot.keep.daily: none -> 7',
    'max_folder_size: none -> 1GiB',
    'x-berth.standby: none -> true',
  ])
    expect(plans[0]).toContain(text);
  await deploy(changed);
  expect([...plans, await ok('history', 'demo'), await ok('history', 'demo', '--json')].join()).not.toContain('canary');
  expect(await tasks()).toEqual(before);
  await roundTrip();
});

test.each([
  [{ snapshot: { schedule: '61 * * * *' } }, 'demo_db: x-berth.snapshot.schedule: "61 * * * *" is not a schedule'],
  [{ snapshot: { keep: { daily: 0 } } }, 'would keep no snapshot'],
  [{ standby: { failover: 'auto', maxLagMs: 1000 } }, 'must be below max_lag'],
  [{ standby: {}, mode: 'global' }, 'this one is global'],
])('the API refuses %j', async (fields, cause) => {
  const { admin } = await cluster();
  const service = { name: 'db', mode: 'replicated', task: { container: { image: 'app' }, placement: {} }, ...fields };
  await expect(admin.call('PUT', '/v1/stacks/demo', { name: 'demo', services: [service], keep: [] })).rejects.toThrow(
    cause,
  );
  expect(await admin.call('GET', '/v1/services')).toEqual([]);
});
