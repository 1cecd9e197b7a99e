import { expect, onTestFinished, test } from 'vitest';
import { ROOT } from '../../scripts/checkout.ts';
import { VERSION } from '../../shared/util/version.ts';
import { begin, capture, endProbes, get } from '../agent/hooks/network/lab.ts';
import { startCluster } from '../support/cluster.ts';
import { eventually, untilPasses } from '../support/eventually.ts';
import { BOX_2, HUB, httpGet, inspect, lab, runningContainers } from '../support/lab.ts';
import { buildRelease } from '../support/releases.ts';
import { containerIds, pageOf, pinnedTo, settled, spread, web, webStack } from '../support/stacks.ts';

async function upgradeAgent(cluster, name) {
  cluster.agents[name].build = ROOT;
  await cluster.agents[name].restart();
  await untilPasses(async () =>
    expect(await cluster.node(name)).toMatchObject({ agentVersion: VERSION, connected: true }),
  );
}

test('a 0.6.0 cluster is upgraded, manager first, with no container recreated, no connection lost, and its links encrypted pair by pair', async () => {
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

  // One connection from n1 to n2 stays open throughout, and new ones come in through n3.
  onTestFinished(endProbes);
  const [caller, callee] = await Promise.all(
    ['demo_front', 'demo_db'].map(async (name) => {
      const [task] = await cluster.ps(name);
      return { ...task, pid: (await inspect(task)).State.Pid };
    }),
  );
  await begin(callee, 'echo', { name: 'db', port: 81 });
  const connection = await begin(caller, 'talk', { host: callee.address, port: 81 });
  await eventually(() => httpGet('http://n3:8080/'));
  const load = await begin(HUB, 'load', [get(lab.address('n3'), 8080, { path: '/' })]);
  const isReadable = async () => {
    const wire = await capture('n2', `host ${lab.address('n1')} and greater 600`);
    expect(await connection.say('readable'.repeat(100))).toBe('db');
    return (await wire.until((text) => text.length > 800)).includes('readable');
  };
  const plainLinks = async () => (await cluster.read('/v1/nodes')).map(({ network }) => network.plainPeers.join());
  const PLAIN_AFTER = { n1: ['n2,n3', 'n1,n3', 'n1,n2'], n2: ['n3', 'n3', 'n1,n2'], n3: ['', '', ''] };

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
    await untilPasses(async () => expect(await plainLinks()).toEqual(PLAIN_AFTER[name]));
    expect(await isReadable()).toBe(name === 'n1');
  }
  for (const host of lab.hosts)
    await untilPasses(async () =>
      expect(await lab.output(host, ['nft', 'list table ip berth'])).toMatch(/^\s*udp dport 7373 drop/m),
    );
  expect(await isReadable()).toBe(false);
  expect(await load.finish()).toEqual({ 1: expect.any(Number) });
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
