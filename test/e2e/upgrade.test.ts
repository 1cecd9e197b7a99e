import { expect, test } from 'vitest';
import { ROOT } from '../../scripts/checkout.ts';
import { VERSION } from '../../shared/util/version.ts';
import { startCluster } from '../support/cluster.ts';
import { eventually, untilPasses } from '../support/eventually.ts';
import { BOX_2, httpGet, lab, runningContainers } from '../support/lab.ts';
import { buildRelease } from '../support/releases.ts';
import { containerIds, pageOf, pinnedTo, settled, spread, web, webStack } from '../support/stacks.ts';

test('a 0.1.0 cluster is upgraded, manager first, with no container recreated and old agents taking new tasks', async () => {
  const cluster = await startCluster({ build: buildRelease('0.1.0') });
  const versions = async () => (await cluster.json('node', 'ls')).map((node) => node.agentVersion);
  const file = {
    services: {
      web: web({ replicas: 3 }),
      db: web(pinnedTo('n1'), { volumes: ['data:/data'] }),
      front: web({ ...pinnedTo('n1'), update_config: { monitor: '200ms' } }, { ports: ['8080:80'] }),
    },
    volumes: { data: {} },
  };
  const original = containerIds(await cluster.deploy('demo', file));
  const expectOriginals = () =>
    untilPasses(async () => {
      expect(containerIds((await cluster.ps('demo')).filter((task) => task.up && task.restarts === 0))).toEqual(
        original,
      );
      expect(await runningContainers()).toEqual(expect.arrayContaining(original));
    });

  cluster.build = ROOT;
  cluster.manager.build = ROOT;
  await cluster.manager.restart();
  await expectOriginals();
  expect(await versions()).toEqual(['0.1.0', '0.1.0', '0.1.0']);
  await cluster.deploy('demo', file);
  await expectOriginals();

  // Old agents report no bridge, and get bridge tasks all the same. They can be updated too.
  const bridged = (keys) => webStack({ mode: 'global' }, { network_mode: 'bridge', ...keys });
  expect(spread(await cluster.deploy('bridged', bridged()))).toEqual({ n1: 1, n2: 1, n3: 1 });
  expect(await pageOf((await cluster.deploy('bridged', bridged({ image: BOX_2 })))[0])).toBe('2');

  await cluster.deploy('logged', webStack(pinnedTo('n1'), { logging: { options: { 'max-size': '1m' } } }), '--detach');
  expect(await cluster.berth('why', 'logged_web')).toContain('needs agent 0.2.0 for logging, has 0.1.0');

  for (const [index, name] of ['n1', 'n2', 'n3'].entries()) {
    cluster.agents[name].build = ROOT;
    await cluster.agents[name].restart();
    await untilPasses(async () =>
      expect(await cluster.node(name)).toMatchObject({ agentVersion: VERSION, connected: true }),
    );
    await expectOriginals();
    const tasks = await cluster.deploy(
      `step${index}`,
      webStack({ replicas: 3, placement: { max_replicas_per_node: 1 } }),
    );
    expect(spread(tasks)).toEqual({ n1: 1, n2: 1, n3: 1 });
  }
  await settled(cluster, 'logged', { n1: 1 });
  await cluster.deploy('demo', file);
  await expectOriginals();
  expect(await httpGet('http://n1:8080/')).toBe('1');

  // The first task on the cluster network takes over a port that Docker had bound, and finds the earlier tasks.
  file.services.front.image = BOX_2;
  const tasks = await cluster.deploy('demo', file);
  const [front, db] = ['demo_front', 'demo_db'].map((name) => tasks.find(({ service }) => service === name));
  const pageFrom = (task, name) => lab.docker('n1', 'exec', task.containerId, 'wget', '-qO-', `http://${name}/`);
  expect([front.address, db.address]).toEqual([expect.any(String), null]);
  expect([await pageFrom(front, 'db'), await pageFrom(db, 'front')]).toEqual(['1', '2']);
  for (const host of lab.hosts) expect(await eventually(() => httpGet(`http://${host}:8080/`))).toBe('2');
}, 240_000);
