import { expect, test } from 'vitest';
import { ROOT } from '../../scripts/checkout.ts';
import { VERSION } from '../../shared/util/version.ts';
import { startCluster } from '../support/cluster.ts';
import { eventually, untilPasses } from '../support/eventually.ts';
import { BOX_2, httpGet, lab, runningContainers } from '../support/lab.ts';
import { buildRelease } from '../support/releases.ts';
import { containerIds, pageOf, pinnedTo, settled, spread, web, webStack } from '../support/stacks.ts';

async function upgradeAgent(cluster, name) {
  cluster.agents[name].build = ROOT;
  await cluster.agents[name].restart();
  await untilPasses(async () =>
    expect(await cluster.node(name)).toMatchObject({ agentVersion: VERSION, connected: true }),
  );
}

test('a 0.6.0 cluster is upgraded, manager first, with no container recreated and old agents taking new tasks', async () => {
  const cluster = await startCluster({ build: buildRelease('0.6.0') });
  const versions = async () => (await cluster.json('node', 'ls')).map((node) => node.agentVersion);
  const file = {
    services: {
      web: web({ replicas: 3 }),
      db: web(pinnedTo('n2'), { volumes: ['data:/data'], hostname: 'store', ulimits: { nofile: 2048 } }),
      front: web({ ...pinnedTo('n1'), update_config: { monitor: '200ms' } }, { ports: ['8080:80'] }),
    },
    volumes: { data: {} },
  };
  const original = containerIds(await cluster.deploy('demo', file));
  const expectOriginals = () =>
    untilPasses(async () => {
      const undisturbed = (await cluster.ps('demo')).filter((task) => task.up && task.restarts === 0);
      expect(containerIds(undisturbed)).toEqual(original);
      expect(await runningContainers()).toEqual(expect.arrayContaining(original));
    });

  cluster.build = ROOT;
  cluster.manager.build = ROOT;
  await cluster.manager.restart();
  await expectOriginals();
  expect(await versions()).toEqual(['0.6.0', '0.6.0', '0.6.0']);
  await cluster.deploy('demo', file);
  await expectOriginals();

  // Each round has one more new agent, and updates a task on every node.
  const everywhere = (round) =>
    webStack({ mode: 'global', update_config: { parallelism: 0, monitor: '200ms' } }, { environment: { round } });
  for (const name of ['n1', 'n2', 'n3']) {
    expect(spread(await cluster.deploy('other', everywhere(name)))).toEqual({ n1: 1, n2: 1, n3: 1 });
    await upgradeAgent(cluster, name);
    await expectOriginals();
  }
  await cluster.deploy('demo', file);
  await expectOriginals();
  expect(await httpGet('http://n1:8080/')).toBe('1');

  // A task that a new agent starts and one that an old agent started find each other across nodes.
  file.services.front.image = BOX_2;
  const tasks = await cluster.deploy('demo', file);
  const [front, db] = ['demo_front', 'demo_db'].map((name) => tasks.find(({ service }) => service === name));
  const pageFrom = (task, name) => lab.docker(task.node, 'exec', task.containerId, 'wget', '-qO-', `http://${name}/`);
  expect([await pageFrom(front, 'db'), await pageFrom(db, 'front')]).toEqual(['1', '2']);
  for (const host of lab.hosts) expect(await eventually(() => httpGet(`http://${host}:8080/`))).toBe('2');
}, 240_000);

test('an agent from before the bridge fact gets bridge tasks, and a task that needs a later agent waits for it', async () => {
  const cluster = await startCluster({ hosts: [] });
  await cluster.join('n1', { build: buildRelease('0.1.0') });
  const [bridged] = await cluster.deploy('bridged', webStack({}, { network_mode: 'bridge' }));
  expect(await pageOf(bridged)).toBe('1');

  await cluster.deploy('logged', webStack({}, { logging: { options: { 'max-size': '1m' } } }), '--detach');
  expect(await cluster.berth('why', 'logged_web')).toContain('needs agent 0.2.0 for logging, has 0.1.0');
  await upgradeAgent(cluster, 'n1');
  await settled(cluster, 'logged', { n1: 1 });
  expect(containerIds(await cluster.ps('bridged'))).toEqual([bridged.containerId]);
});
