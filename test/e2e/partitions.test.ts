import { expect, test } from 'vitest';
import { startCluster } from '../support/cluster.ts';
import { throughout, untilPasses } from '../support/eventually.ts';
import { inspect, lab, runningContainers } from '../support/lab.ts';
import { containerIds, pageOf, pinnedTo, settled, web, webStack } from '../support/stacks.ts';

// About 8 s is promised. The rest is for engines that share a busy machine.
const FAILOVER_LIMIT_MS = 12_000;

test('a host that is cut off has its tasks replaced, and on its return only the replaced ones stop', async ({
  annotate,
}) => {
  const cluster = await startCluster();
  await cluster.launch('demo', webStack({ replicas: 6 }));
  const [pinned] = await cluster.launch('stay', { services: { pinned: web(pinnedTo('n3')) } });

  await lab.cut('n3');
  const cutAtMs = Date.now();
  await untilPasses(async () => expect(await runningContainers(['n1', 'n2'])).toHaveLength(6));
  const moved = await settled(cluster, 'demo', { n1: 3, n2: 3 });
  const startsMs = await Promise.all(moved.map(async (task) => Date.parse((await inspect(task)).State.StartedAt)));
  const failoverMs = Math.max(...startsMs) - cutAtMs;
  await annotate(`running elsewhere ${failoverMs} ms after the cut`);
  expect(failoverMs).toBeLessThan(FAILOVER_LIMIT_MS);
  expect(await Promise.all(moved.map(pageOf))).toEqual(Array(6).fill('1'));

  expect(await cluster.node('n3')).toMatchObject({ status: 'down' });
  expect(await cluster.service('demo_web')).toMatchObject({ desired: 6, running: 6 });
  expect(await cluster.service('stay_pinned')).toMatchObject({ desired: 1, running: 0 });
  expect(await runningContainers(['n3'])).toHaveLength(3);

  await lab.heal('n3');
  await untilPasses(async () => expect(await runningContainers(['n3'])).toEqual([pinned.containerId]));
  expect(await settled(cluster, 'stay', { n3: 1 })).toMatchObject([{ containerId: pinned.containerId, restarts: 0 }]);
  expect(containerIds(await cluster.ps('demo'))).toEqual(containerIds(moved));
});

test('a blip of three seconds moves nothing', async () => {
  const cluster = await startCluster();
  const tasks = await cluster.launch('demo', webStack({ replicas: 3 }));
  const unmoved = async () => expect(await runningContainers()).toEqual(containerIds(tasks));

  await lab.cut('n2');
  await throughout(3000, unmoved, { intervalMs: 50 });
  await lab.heal('n2');
  await throughout(6000, unmoved);

  expect(containerIds(await cluster.ps('demo', '--all'))).toEqual(containerIds(tasks));
  expect(await cluster.berth('events', '--json')).not.toContain('node.down');
});

test('with a longer timeout nothing moves, and ls does not count the tasks of the silent node', async () => {
  const cluster = await startCluster({ managerArgs: ['--node-timeout', '20s'] });
  const tasks = await cluster.launch('demo', webStack({ replicas: 3 }));

  await lab.cut('n2');
  await throughout(9000, async () => expect(await runningContainers()).toEqual(containerIds(tasks)));
  await untilPasses(async () => expect(await cluster.service('demo_web')).toMatchObject({ desired: 3, running: 2 }));
  expect(await cluster.ps('demo')).toContainEqual(expect.objectContaining({ node: 'n2', state: 'unknown' }));

  await lab.heal('n2');
  expect(containerIds(await settled(cluster, 'demo', { n1: 1, n2: 1, n3: 1 }))).toEqual(containerIds(tasks));
});
