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

async function restoreFrom(original) {
  const content = await buffer(await original.admin.open('GET', '/v1/backup'));
  await original.stop();
  const dataDir = tempDir();
  await restoreBackup(content, dataDir);
  return runManager({ dataDir });
}

/** A manager that was restored from a backup in which two tasks run on n1. */
async function restored() {
  const original = await runManager();
  const node = await original.join('n1');
  const agent = await original.connect(node);
  await original.admin.call('PUT', '/v1/stacks/demo', stackOf({ web: service({ replicas: 2 }) }));
  const ids = (await agent.next(({ tasks }) => tasks?.length === 2)).tasks.map(({ id }) => id);
  reportUp(agent, ids);
  await untilPasses(async () => expect((await listed(original)).running).toBe(2));
  const manager = await restoreFrom(original);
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

  const reason = "n1 doesn't run this task's container";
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
  await untilPasses(async () => expect((await manager.admin.call('GET', '/v1/nodes/n1')).connected).toBe(true));
  expect(await listed(manager)).toMatchObject({ running: 0, reason: "n1 doesn't run this task's container" });
});

test.each([
  ['has exited, as after a power cut', true],
  ['runs', false],
])(
  'a single replica waits for a missing node only if its old container does not run: it %s',
  async (_how, hasExited) => {
    const original = await runManager();
    const node = await original.join('n1');
    const first = await original.connect(node, { results: NO_VOLUMES });
    await original.admin.call('PUT', '/v1/stacks/demo', stackOf({ db: service() }));
    const [{ id }] = (await first.next(({ tasks }) => tasks?.length)).tasks;
    const volumes = [{ name: 'a'.repeat(64), target: '/data', isWritten: false }];
    const report = { id, state: 'running', up: true, started: true, containerId: 'c', anonymous: ['/data'], volumes };
    first.send({ type: 'reports', reports: [report] });
    await untilPasses(async () => expect((await listed(original)).running).toBe(1));
    await original.connect(await original.join('n2'), { results: NO_VOLUMES });
    await untilPasses(async () => expect((await original.admin.call('GET', '/v1/nodes/n2')).connected).toBe(true));
    const manager = await restoreFrom(original);

    const hello = { facts: FACTS, results: NO_VOLUMES, taskIds: [id], exitedTaskIds: hasExited ? [id] : [] };
    const set = await (await manager.connect(node, hello)).next(({ full }) => full);
    expect([set.tasks.length, set.keep]).toEqual(hasExited ? [0, [id]] : [1, []]);
    const { waiting = [] } = await manager.admin.call('GET', '/v1/restore');
    expect(waiting).toEqual(hasExited ? [{ service: 'demo_db', node: 'n2' }] : []);
    if (!hasExited) return;

    await manager.admin.call('POST', '/v1/restore/confirm');
    const why = JSON.stringify(await manager.admin.call('GET', '/v1/services/demo_db/why'));
    expect(why).toContain('berth volume unpin demo_db:/any-volume --node n2');
    expect(why).toContain('has not connected since the restore');
  },
);
