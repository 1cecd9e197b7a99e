import { mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { expect, onTestFinished, test } from 'vitest';
import { sharedCluster } from '../support/cluster.ts';
import { throughout, untilPasses } from '../support/eventually.ts';
import { idle, lab, runningContainers } from '../support/lab.ts';
import { containerIds, pinnedTo, settled, spread } from '../support/stacks.ts';
import { peak, release, releasesOf, story, watchEngines } from './rollouts.ts';

const cluster = sharedCluster({ managerArgs: ['--node-timeout', '4s'] });

async function cutOff(...nodes) {
  onTestFinished(() => reconnect(...nodes));
  await Promise.all(nodes.map((node) => lab.cut(node)));
}

async function reconnect(...nodes) {
  await Promise.all(nodes.map((node) => lab.heal(node)));
  await cluster.nodesReady(nodes);
}

test('six replicas at two a node are updated with a node paused, drained or down', async () => {
  onTestFinished(async () => void (await cluster.berth('node', 'activate', 'n3')));
  const file = (number, parallelism) => ({
    services: {
      web: release(number, { replicas: 6, placement: { max_replicas_per_node: 2 }, update_config: { parallelism } }),
    },
  });
  const updatesFour = async (number, parallelism) => {
    const { code, stderr } = await cluster.tryDeploy('demo', file(number, parallelism));
    expect(code, stderr).toBe(0);
    expect(stderr).toMatch(/^warning: .*demo_web.*pending/m);
    expect(await releasesOf('demo_web', ['n1', 'n2'])).toEqual(Array(4).fill(number));
    expect((await cluster.ps('demo')).filter(({ state }) => state === 'pending')).toHaveLength(2);
    expect(await cluster.service('demo_web')).toMatchObject({ desired: 6, running: 4 });
  };
  const allRun = (number) =>
    untilPasses(async () => expect(await releasesOf('demo_web')).toEqual(Array(6).fill(number)));
  const recordOf = await watchEngines();
  await cluster.deploy('demo', file(1, 3));

  await cluster.berth('node', 'pause', 'n3');
  expect(spread(await cluster.deploy('demo', file(2, 3)))).toEqual({ n1: 2, n2: 2, n3: 2 });
  expect(await releasesOf('demo_web')).toEqual(Array(6).fill(2));

  await cluster.berth('node', 'drain', 'n3', '--detach');
  await settled(cluster, 'demo', { n1: 2, n2: 2 });
  await updatesFour(3, 1);
  await cluster.berth('node', 'activate', 'n3');
  await allRun(3);

  await cutOff('n3');
  await untilPasses(async () => expect(await cluster.node('n3')).toMatchObject({ status: 'down' }));
  await updatesFour(4, 2);
  await reconnect('n3');
  await allRun(4);

  const record = await recordOf('demo_web');
  expect(lab.hosts.map((host) => peak(record.filter(({ node }) => node === host)))).toEqual([2, 2, 2]);
});

test('drain --plan tells what moves and what has nowhere to go, and a drain starts before it stops', async () => {
  onTestFinished(async () => void (await cluster.berth('node', 'activate', 'n3')));
  const recordOf = await watchEngines();
  await cluster.deploy('demo', { services: { web: release(1, { replicas: 3 }) } });
  await cluster.deploy('stay', { services: { here: release(1, pinnedTo('n3')), away: release(1, pinnedTo('n1')) } });

  const { services } = await cluster.json('node', 'drain', 'n3', '--plan');
  expect(services).toMatchObject([
    { name: 'demo_web', stop: { n3: 1 }, start: { n2: 1 }, pending: 0 },
    { name: 'stay_here', stop: { n3: 1 }, pending: 1, reason: expect.stringContaining('no suitable node') },
  ]);
  expect(await cluster.berth('node', 'drain', 'n3', '--plan')).toContain(
    'would start 1 task, stop 2 and leave 1 pending',
  );
  expect(await cluster.node('n3')).toMatchObject({ availability: 'active', tasks: 2 });

  await cluster.run(['node', 'drain', 'n3']);
  await untilPasses(async () => expect(await runningContainers(['n3'])).toEqual([]));
  expect((await recordOf('demo_web')).slice(3)).toMatchObject([
    { action: 'start', node: 'n2' },
    { action: 'die', node: 'n3' },
  ]);
});

test('across a cut, on_disconnect: wait gets no second copy, and rebalance refills the node with one move', async () => {
  const recordOf = await watchEngines();
  const services = {
    web: release(1, { replicas: 3 }),
    db: release(1, { replicas: 3 }, { 'x-berth': { on_disconnect: 'wait' } }),
  };
  await cluster.deploy('demo', { services });

  await cutOff('n3');
  // A node that returns keeps its task until the manager has seen the replacement up, which is later than its start.
  const upElsewhere = async () => (await cluster.ps('demo_web')).filter(({ up, node }) => up && node !== 'n3');
  await untilPasses(async () => expect(await upElsewhere()).toHaveLength(3));
  expect(await releasesOf('demo_web', ['n1', 'n2'])).toHaveLength(3);
  expect(await cluster.service('demo_db')).toMatchObject({
    desired: 3,
    running: 2,
    reason: expect.stringContaining('n3'),
  });
  await reconnect('n3');
  await untilPasses(async () => expect(await releasesOf('demo_web', ['n3'])).toEqual([]));
  await settled(cluster, 'demo_db', { n1: 1, n2: 1, n3: 1 });

  const before = await runningContainers();
  expect((await cluster.json('rebalance', '--plan')).services).toMatchObject([{ name: 'demo_web', start: { n3: 1 } }]);
  expect(await cluster.berth('rebalance')).toContain('Rebalanced demo_web.');
  expect(spread(await cluster.ps('demo_web'))).toEqual({ n1: 1, n2: 1, n3: 1 });
  expect((await runningContainers()).filter((id) => !before.includes(id))).toHaveLength(1);
  expect(await cluster.berth('rebalance', 'demo')).toContain('Nothing to move');
  expect(story(await recordOf('demo_db'))).toEqual(Array(3).fill('start 1'));
});

test('when most nodes fall silent at once, nothing moves', async () => {
  const tasks = await cluster.deploy('demo', { services: { web: release(1, { replicas: 3 }) } });
  await cutOff('n2', 'n3');
  await throughout(7000, async () => expect(await runningContainers()).toEqual(containerIds(tasks)));
  await reconnect('n2', 'n3');
  expect(containerIds(await settled(cluster, 'demo', { n1: 1, n2: 1, n3: 1 }))).toEqual(containerIds(tasks));
});

test('a task that crashes on one node only moves to another', async () => {
  // On every node, or the one with files under /srv would attract all of the tasks.
  for (const folder of lab.hosts.map((host) => lab.path(host, 'srv', 'crash'))) {
    mkdirSync(folder);
    writeFileSync(`${folder}/any`, '');
    onTestFinished(() => rmSync(folder, { recursive: true }));
  }
  writeFileSync(lab.path('n2', 'srv', 'crash', 'here'), '');
  const keys = { command: idle('test ! -e /srv/crash/here || exit 7'), volumes: ['/srv:/srv:ro'] };
  await cluster.deploy('demo', { services: { web: release(1, { replicas: 3 }, keys) } }, '--detach');

  await untilPasses(async () => expect(await releasesOf('demo_web', ['n1', 'n3'])).toHaveLength(3));
  await untilPasses(async () => expect(await runningContainers(['n2'])).toEqual([]));
  expect(await cluster.ps('demo', '--all', '--node', 'n2')).toMatchObject([{ reason: expect.stringContaining('7') }]);
});
