import { statSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { startCluster } from '../support/cluster.ts';
import { throughout, untilPasses } from '../support/eventually.ts';
import { BOX_1, idle, inspect, lab, runningContainers } from '../support/lab.ts';
import { containerIds, pinnedTo, settled } from '../support/stacks.ts';

const box = (keys = {}) => ({ image: BOX_1, command: idle(), ...keys });
const fenced = (keys = {}) => box({ stop_grace_period: '1s', 'x-berth': { on_disconnect: 'stop' }, ...keys });

test('a fenced task has stopped before its replacement starts, and one that has none comes back', async () => {
  const cluster = await startCluster({ hosts: ['n1'] });
  // It ignores SIGTERM, and so takes its whole grace.
  const [mover] = await cluster.deploy('move', { services: { db: fenced({ command: ['sleep', '86400'] }) } });
  const deploy = { ...pinnedTo('n1'), restart_policy: { condition: 'none' } };
  const [stayer] = await cluster.deploy('stay', { services: { db: fenced({ deploy }) } });
  await cluster.join('n2');

  await lab.cut('n1');
  const [replacement] = await settled(cluster, 'move', { n2: 1 });
  expect(await runningContainers(['n1'])).toEqual([]);
  const [old, fresh] = await Promise.all([inspect(mover), inspect(replacement)]);
  expect(Date.parse(old.State.FinishedAt)).toBeLessThan(Date.parse(fresh.State.StartedAt));

  await lab.heal('n1');
  expect(await settled(cluster, 'stay', { n1: 1 })).toMatchObject([{ containerId: stayer.containerId }]);
  await untilPasses(async () => expect(await runningContainers(['n1'])).toEqual([stayer.containerId]));
});

test('with no manager, a node brings back only what nobody can replace, and stops what is fenced', async () => {
  const cluster = await startCluster({ hosts: ['n1'] });
  const services = { pinned: box({ deploy: pinnedTo('n1') }), free: box(), fenced: fenced() };
  const tasks = await cluster.deploy('demo', { services });
  const idOf = (name) => tasks.find(({ service }) => service === `demo_${name}`).containerId;
  const runs =
    (...names) =>
    async () =>
      expect(await runningContainers(['n1'])).toEqual(names.map(idOf).sort());
  const agent = cluster.agents.n1;
  expect(statSync(join(agent.dataDir, 'agent/assignments.json')).mode & 0o777).toBe(0o600);

  await Promise.all([cluster.manager.kill(), agent.kill()]);
  agent.start();
  await untilPasses(runs('pinned', 'free'));

  await agent.kill();
  await lab.docker('n1', 'kill', idOf('pinned'), idOf('free'));
  await lab.stopEngine('n1', 'SIGKILL');
  agent.start();
  await lab.startEngine('n1');
  await untilPasses(runs('pinned'));
  await throughout(1000, runs('pinned'));
  expect(await runningContainers(['n1'], { all: true })).toEqual(containerIds(tasks));

  cluster.manager.start();
  await untilPasses(runs('pinned', 'free', 'fenced'));
});
