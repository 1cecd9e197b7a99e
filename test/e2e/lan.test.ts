import { expect, test } from 'vitest';
import { sharedCluster } from '../support/cluster.ts';
import { eventually, untilPasses } from '../support/eventually.ts';
import { BOX_1, BOX_2, lab, SERVE } from '../support/lab.ts';
import { pinnedTo } from '../support/stacks.ts';

const cluster = sharedCluster({ managerArgs: ['--node-timeout', '15s'] });

const server = (deploy, keys = {}) => ({ image: BOX_1, command: SERVE, networks: ['lan'], deploy, ...keys });
const externalLan = (name) => ({ lan: { external: true, name } });

async function createEverywhere(name, ...flags) {
  for (const host of lab.hosts)
    await lab.docker(host, 'network', 'create', '-d', 'macvlan', '-o', 'parent=eth0', ...flags, name);
  for (const host of lab.hosts)
    await untilPasses(async () => expect((await cluster.node(host)).fingerprint.lans).toMatchObject([{ name }]));
}

async function removeEverywhere(name, ...stacks) {
  for (const stack of stacks) await cluster.berth('rm', stack);
  for (const host of lab.hosts) await eventually(() => lab.docker(host, 'network', 'rm', name));
}

/** What the engines themselves say of the containers on a network. */
async function endpointsOn(name) {
  const found = await Promise.all(lab.hosts.map((host) => lab.run(host, ['docker', 'network', 'inspect', name])));
  return found.flatMap(({ stdout }) => Object.values(JSON.parse(stdout)[0]?.Containers ?? {}));
}

async function expectDistinct(name, count) {
  const endpoints = await endpointsOn(name);
  for (const key of ['IPv4Address', 'MacAddress'])
    expect(new Set(endpoints.map((endpoint) => endpoint[key])).size, key).toBe(count);
}

const reaches = ({ node, containerId }, { lanAddresses: [address] }) =>
  eventually(() => lab.docker(node, 'exec', containerId, 'timeout', '1', 'wget', '-qO-', `http://${address}/`));

test('on an external network, the tasks of two stacks and a container started by hand all have their own addresses', async () => {
  await createEverywhere('house', '--subnet', '10.79.0.0/24', '--ip-range', '10.79.0.64/28');
  const byHand = ['run', '-d', '--name', 'by-hand', '--network', 'house', '--ip', '10.79.0.72', BOX_1, 'sleep', '600'];
  await lab.docker('n3', ...byHand);
  await untilPasses(async () => expect(JSON.stringify(await cluster.node('n3'))).toContain('10.79.0.72'));
  const file = (node, keys) => ({ services: { web: server(pinnedTo(node), keys) }, networks: externalLan('house') });
  await cluster.launch('one', file('n1'));
  const [two] = await cluster.launch('two', file('n2'));
  await expectDistinct('house', 3);
  const [one] = await cluster.deploy('one', file('n1', { image: BOX_2 }));
  await expectDistinct('house', 3);
  await reaches(one, two);
  await lab.docker('n3', 'rm', '-f', 'by-hand');
  await removeEverywhere('house', 'one', 'two');
});

test('a network with no subnet spans the nodes, and its tasks reach each other', async () => {
  const [a, b] = await cluster.launch('bare', {
    services: { a: server(pinnedTo('n1')), b: server(pinnedTo('n2')) },
    networks: { lan: { driver: 'macvlan', driver_opts: { parent: 'eth0' } } },
  });
  await expectDistinct('bare_lan', 2);
  await reaches(a, b);
  await cluster.berth('rm', 'bare');
  await untilPasses(async () => {
    for (const host of lab.hosts) expect((await cluster.node(host)).fingerprint.lans).toEqual([]);
  });
});

test('an external network whose subnet Docker chose keeps its tasks with one engine', async () => {
  await createEverywhere('auto');
  await cluster.launch('one', { services: { web: server({ replicas: 3 }) }, networks: externalLan('auto') });
  await expectDistinct('auto', 3);
  await removeEverywhere('auto', 'one');
});

test("when a node's agent is lost and its containers run on, no replacement gets one of their addresses", async () => {
  await createEverywhere('house', '--subnet', '10.79.0.0/24');
  for (const host of ['n2', 'n3']) await cluster.berth('node', 'pause', host);
  const dns = server({}, { networks: { lan: { ipv4_address: '10.79.0.53' } } });
  await cluster.launch('one', { services: { web: server({}) }, networks: externalLan('house') });
  await cluster.launch('two', { services: { dns }, networks: externalLan('house') });
  for (const host of ['n2', 'n3']) await cluster.berth('node', 'activate', host);
  await cluster.agents.n1.kill();
  await untilPasses(() => expectDistinct('house', 3), { timeoutMs: 90_000 });
  expect(await cluster.berth('why', 'two_dns')).toContain('held by two_dns on n1, which may still run it');
  expect(await endpointsOn('house')).toHaveLength(3);
  cluster.agents.n1.start();
  await cluster.nodesReady();
  await untilPasses(async () => expect(await cluster.service('two_dns')).toMatchObject({ running: 1 }));
  await removeEverywhere('house', 'one', 'two');
});
