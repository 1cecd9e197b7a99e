import { buffer } from 'node:stream/consumers';
import { expect, test } from 'vitest';
import { restoreBackup } from '../../../../manager/index.ts';
import { untilPasses } from '../../../support/eventually.ts';
import { NO_VOLUMES, runManager, tempDir } from '../../running.ts';
import { service, stackOf } from '../../world.ts';

const FACTS = { hostname: 'n1', address: '127.0.0.1', fingerprint: { engine: { reachable: true } } };

const reportUp = (agent, ids) =>
  agent.send({ type: 'reports', reports: ids.map((id) => ({ id, state: 'running', prepared: true, up: true })) });
const listed = async ({ admin }) => (await admin.call('GET', '/v1/services'))[0];

/** A manager that was restored from a backup in which two tasks run on n1. */
async function restored() {
  const original = await runManager();
  const node = await original.join('n1');
  const agent = await original.connect(node);
  await original.admin.call('PUT', '/v1/stacks/demo', stackOf({ web: service({ replicas: 2 }) }));
  const ids = (await agent.next(({ tasks }) => tasks?.length === 2)).tasks.map(({ id }) => id);
  reportUp(agent, ids);
  await untilPasses(async () => expect((await listed(original)).running).toBe(2));
  const content = await buffer(await original.admin.open('GET', '/v1/backup'));
  await original.stop();
  const dataDir = tempDir();
  await restoreBackup(content, dataDir);
  const manager = await runManager({ dataDir });
  const connect = (taskIds) => manager.connect(node, { epoch: 50, facts: FACTS, results: NO_VOLUMES, taskIds });
  return { manager, ids, connect };
}

test('a task that only the backup has is not counted as running, until its node runs it again', async () => {
  const { manager, ids, connect } = await restored();
  const { admin } = manager;
  const [kept, gone] = ids;
  const agent = await connect([kept]);
  reportUp(agent, [kept]);
  await untilPasses(async () => expect((await admin.call('GET', '/v1/nodes/n1')).connected).toBe(true));

  const reason = "n1 doesn't have this task's container";
  expect(await listed(manager)).toMatchObject({ running: 1, desired: 2, reason });
  const tasks = await admin.call('GET', '/v1/tasks');
  expect(tasks.find(({ id }) => id === gone)).toMatchObject({ state: 'unknown', up: false, reason });
  expect(await admin.call('GET', '/v1/services/demo_web/why')).toMatchObject({
    running: 1,
    troubles: [{ task: gone, message: reason }],
    fix: expect.stringContaining('berth restore --confirm'),
  });

  await admin.call('POST', '/v1/restore/confirm');
  await agent.next(({ full, tasks }) => full && tasks?.length === 2);
  reportUp(agent, ids);
  await untilPasses(async () => expect(await listed(manager)).toMatchObject({ running: 2, reason: null }));
});

test('a node that has no task to report is not said to be silent', async () => {
  const { manager, connect } = await restored();
  await connect([]);
  expect(await listed(manager)).toMatchObject({ running: 0, reason: "n1 doesn't have this task's container" });
});
