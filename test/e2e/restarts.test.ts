import { expect, test } from 'vitest';
import { startCluster } from '../support/cluster.ts';
import { clockAt } from '../support/daemon.ts';
import { throughout, untilPasses } from '../support/eventually.ts';
import { BOX_1, idle, lab, runningContainers } from '../support/lab.ts';
import { containerIds, settled, spread, webStack } from '../support/stacks.ts';

const EVEN = { n1: 1, n2: 1, n3: 1 };
const TIMEOUT_MS = 3000;
const SHORT_TIMEOUT = { managerArgs: ['--node-timeout', `${TIMEOUT_MS / 1000}s`] };

/** The very same containers run, as the manager and the engines both tell, and none was ever restarted. */
async function expectUntouched(cluster, tasks) {
  expect(containerIds(await settled(cluster, 'demo', EVEN))).toEqual(containerIds(tasks));
  expect(await runningContainers(lab.hosts, { all: true })).toEqual(containerIds(tasks));
  expect((await cluster.ps('demo', '--all')).map((task) => task.restarts)).toEqual([0, 0, 0]);
}

/** A deploy that needs every agent, so that none is still on its way back when it ends. */
async function expectWorking(cluster) {
  const probe = { image: BOX_1, command: idle(), network_mode: 'none', deploy: { mode: 'global' } };
  expect(spread(await cluster.launch('probe', { services: { probe } }))).toEqual(EVEN);
  await cluster.berth('rm', 'probe');
  await untilPasses(async () => expect(await runningContainers(lab.hosts, { all: true })).toHaveLength(3));
}

test('after kill -9 of an agent, of the manager, and of all of them, the same containers run', async () => {
  const cluster = await startCluster();
  const tasks = await cluster.launch('demo', webStack({ replicas: 3 }));
  const { manager, agents } = cluster;

  for (const victims of [[agents.n2], [manager], [manager, ...Object.values(agents)]]) {
    await Promise.all(victims.map((victim) => victim.kill()));
    expect(await runningContainers()).toEqual(containerIds(tasks));
    for (const victim of victims) victim.start();
    await cluster.nodesReady();
    await expectWorking(cluster);
    await expectUntouched(cluster, tasks);
  }
});

test('a deploy that was acknowledged survives kill -9 of the manager at once', async () => {
  const cluster = await startCluster();
  await cluster.berth('deploy', '--detach', '-f', cluster.composeFile('demo', webStack({ replicas: 3 })), 'demo');
  await cluster.manager.kill();
  cluster.manager.start();
  expect(containerIds(await settled(cluster, 'demo', EVEN))).toEqual(await runningContainers());
});

test('after a manager starts, nodes get longer than the usual timeout before they count as down', async () => {
  const cluster = await startCluster(SHORT_TIMEOUT);
  const tasks = await cluster.launch('demo', webStack({ replicas: 3 }));
  await cluster.manager.kill();
  await cluster.agents.n3.kill();
  cluster.manager.start();
  await cluster.nodesReady([]);

  await throughout(TIMEOUT_MS + 1500, async () => expect(await runningContainers()).toEqual(containerIds(tasks)));
  expect(await cluster.ps('demo')).toContainEqual(expect.objectContaining({ node: 'n3', state: 'unknown' }));
  cluster.agents.n3.start();
  await expectUntouched(cluster, tasks);
});

test('an agent that is stopped cleanly is waited for, and one that is killed is not', async () => {
  const cluster = await startCluster(SHORT_TIMEOUT);
  const tasks = await cluster.launch('demo', webStack({ replicas: 3 }));

  expect(await cluster.agents.n2.stop()).toBe(0);
  await throughout(2 * TIMEOUT_MS, async () => expect(await runningContainers()).toEqual(containerIds(tasks)));
  expect(await cluster.service('demo_web')).toMatchObject({ desired: 3, running: 2 });
  cluster.agents.n2.start();
  await expectUntouched(cluster, tasks);

  await cluster.agents.n2.kill();
  await untilPasses(async () => expect(await runningContainers(['n1', 'n3'])).toHaveLength(3), { timeoutMs: 30_000 });
  expect(await cluster.node('n2')).toMatchObject({ status: 'down' });
});

test('a cluster comes back after two years, and when its machines boot in 1970', async () => {
  const cluster = await startCluster();
  const tasks = await cluster.launch('demo', webStack({ replicas: 3 }));
  const agents = Object.values(cluster.agents);
  const daemons = [cluster.manager, ...agents];

  const inTwoYears = new Date(Date.now() + 2 * 366 * 86_400_000);
  for (const [time, shifted] of [
    [inTwoYears, daemons],
    [new Date(0), [cluster.manager, cluster.agents.n2]],
  ]) {
    await Promise.all(daemons.map((daemon) => daemon.kill()));
    for (const daemon of daemons) {
      daemon.env = shifted.includes(daemon) ? clockAt(time) : {};
      daemon.start();
    }
    await cluster.nodesReady();
    await expectWorking(cluster);
    await expectUntouched(cluster, tasks);
    expect(await cluster.berth('events', '--json')).toContain(`"${time.getUTCFullYear()}-`);
  }
});

test('a second manager on one data directory is refused, and the first goes on', async () => {
  const cluster = await startCluster({ hosts: [] });
  const args = ['manager', '--data-dir', cluster.manager.dataDir];
  const second = cluster.daemon({ host: 'n1', name: 'unused', args });

  expect(await second.exited()).toBe(1);
  expect(second.log).toContain(`already using ${cluster.manager.dataDir}`);
  expect(await cluster.json('ls')).toEqual([]);
});
