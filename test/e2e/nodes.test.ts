import { expect, test } from 'vitest';
import { startCluster } from '../support/cluster.ts';
import { untilPasses } from '../support/eventually.ts';
import { runningContainers } from '../support/lab.ts';
import { containerIds, settled, spread, webStack } from '../support/stacks.ts';

test('a global service has one task on each node, and on one that joins later', async () => {
  const cluster = await startCluster({ hosts: ['n1', 'n2'] });
  expect(spread(await cluster.deploy('demo', webStack({ mode: 'global' })))).toEqual({ n1: 1, n2: 1 });

  await cluster.join('n3');
  expect(containerIds(await settled(cluster, 'demo', { n1: 1, n2: 1, n3: 1 }))).toEqual(await runningContainers());
  expect(await cluster.service('demo_web')).toMatchObject({ mode: 'global', desired: 3, running: 3 });
});

test('labels steer placement, and a pending task starts when a node gets its label', async () => {
  const cluster = await startCluster();
  const constrained = (constraint) => webStack({ replicas: 2, placement: { constraints: [constraint] } });
  await cluster.deploy('fast', constrained('node.labels.disk == ssd'), '--detach');
  await untilPasses(async () => {
    const reason = 'no suitable node (scheduling constraints not satisfied on 3 nodes)';
    expect(await cluster.ps('fast')).toMatchObject(Array(2).fill({ state: 'pending', reason }));
  });

  await cluster.berth('node', 'label', 'n2', 'disk=ssd', 'rack=a');
  await settled(cluster, 'fast', { n2: 2 });
  expect(spread(await cluster.launch('slow', constrained('node.labels.disk != ssd')))).toEqual({ n1: 1, n3: 1 });

  await cluster.berth('node', 'label', 'n2', 'rack-');
  expect((await cluster.node('n2')).labels).toEqual({ disk: 'ssd' });
  expect(await cluster.berth('node', 'inspect', 'n2')).toMatch(/disk.*ssd/);
});

test('pause keeps tasks and takes no more, drain moves them, and activate takes new ones again', async () => {
  const cluster = await startCluster();
  await cluster.launch('demo', webStack({ replicas: 3 }));
  const onN1 = await runningContainers(['n1']);

  await cluster.berth('node', 'pause', 'n1');
  await cluster.berth('scale', 'demo_web=5');
  expect(spread(await cluster.ps('demo'))).toEqual({ n1: 1, n2: 2, n3: 2 });
  expect(await runningContainers(['n1'])).toEqual(onN1);

  await cluster.berth('node', 'drain', 'n1');
  expect(await cluster.node('n1')).toMatchObject({ availability: 'drain' });
  expect(await runningContainers(['n1'])).toEqual([]);
  await untilPasses(async () => expect(await runningContainers(['n2', 'n3'])).toHaveLength(5));

  await cluster.berth('node', 'activate', 'n1');
  await cluster.berth('scale', 'demo_web=7');
  expect(spread(await cluster.ps('demo')).n1).toBe(2);
});

test('a node that is removed loses its tasks to the others, and its agent is refused from then on', async () => {
  const cluster = await startCluster({ hosts: ['n1', 'n2'], managerArgs: ['--node-timeout', '3s'] });
  await cluster.launch('demo', webStack({ replicas: 2 }));
  const agent = cluster.agents.n2;
  await agent.kill();
  await untilPasses(async () => expect(await cluster.node('n2')).toMatchObject({ status: 'down' }));

  await cluster.berth('node', 'rm', 'n2');
  expect(await cluster.json('node', 'ls')).toMatchObject([{ name: 'n1' }]);
  await settled(cluster, 'demo', { n1: 2 });

  expect(await agent.start().exited()).toBe(1);
  expect(agent.log).toMatch(/removed/);
  expect(await cluster.json('node', 'ls')).toMatchObject([{ name: 'n1' }]);
});
