import { expect, test } from 'vitest';
import { endpointLines, endpointsOf } from '../../../../cli/output/endpoints.ts';
import { createNetwork } from '../../../../manager/core/network/networks.ts';
import { port } from '../../world.ts';
import { able, assignedTo, listingOf, net, networked, on, unable, warningsOf, worldOf } from './support.ts';

const publishing = (published, more = {}, keys = {}) => networked({ ports: [port(published, more)], ...keys });
const listed = (world, name = undefined) => listingOf(world, name).ports.map(({ published }) => published);

test('replicas that publish a port share a node, and their containers bind nothing', () => {
  const world = worldOf([able('n1')])
    .deploy({ web: publishing(8080, {}, { replicas: 3 }) })
    .settle();
  expect(world.spread()).toEqual({ n1: 3 });
  const [{ network, container }] = assignedTo(world, 'n1');
  expect([network, container.ports, container.networks]).toEqual([{ address: '10.212.0.2' }, undefined, undefined]);
  expect(world.ps()[0].ports).toMatchObject([{ published: 8080, target: 80, everyNode: true }]);
});

test.each([
  ['mode: host', [port(8080, { mode: 'host' })]],
  ['a host address', [port(8080, { hostIp: '127.0.0.1' })]],
  ['sctp', [port(8080, { protocol: 'sctp' })]],
  ['a range', [port(8080, { publishedEnd: 8080 })]],
  ['an IPv6 counterpart', [port(8080, { hostIp: '0.0.0.0' }), port(8080, { hostIp: '::' })]],
])('a port with %s is bound where the task runs', (_what, ports) => {
  const world = worldOf([able('n1')])
    .deploy({ web: networked({ ports, replicas: 2 }) })
    .settle();
  expect(assignedTo(world, 'n1')).toMatchObject([{ container: { ports: ports.map(() => ({ published: 8080 })) } }]);
  expect([listed(world), world.ls().reason]).toEqual([[], expect.stringContaining('host-mode port already in use')]);
});

test('on a node that has not joined, and under network_mode: bridge, a published port is a host port', () => {
  const bridged = publishing(81, {}, { networks: undefined, networkMode: 'bridge', replicas: 3 });
  const world = worldOf([able('n1'), unable('n2')]);
  world.deploy({ web: publishing(80, {}, { replicas: 2, placement: on('n2') }), bridged }).settle();
  expect([world.spread('demo_web'), world.spread('demo_bridged')]).toEqual([{ n2: 1 }, { n1: 1, n2: 1 }]);
  expect(assignedTo(world, 'n2').map(({ network, container }) => [network, container.ports.length])).toEqual([
    [undefined, 1],
    [undefined, 1],
  ]);
});

test('a port that answers on every node is refused to any other service, which is named', () => {
  const world = worldOf().deploy({ web: publishing(8080), solo: publishing(9090, { mode: 'host' }) });
  const deploy = (spec) => () => world.deploy({ app: spec }, 'other');
  expect(deploy(publishing(8080))).toThrow("other_app can't publish port 8080/tcp: demo_web has it");
  expect(deploy(publishing(8080, { hostIp: '127.0.0.1' }))).toThrow('demo_web has it');
  expect(deploy(publishing(9090))).toThrow('demo_solo has it');
  expect(() => world.plan({ a: publishing(1), b: publishing(1) }, 'third')).toThrow('third_b has it');
  deploy(publishing(8080, { protocol: 'udp' }))();
  deploy(publishing(9090, { mode: 'host' }))();
  deploy(publishing(8080, { publishedEnd: 8081 }))();
  expect(world.settle().live(10_000).state.tasksOf('other_app').at(-1).grants.hostPorts).toEqual([8081]);
});

test('two services that had one port before the cluster network keep it, each on its own nodes', () => {
  const world = worldOf().deploy({ a: publishing(80), b: publishing(81) });
  world.run(({ state }) => {
    const b = state.services.get('demo_b');
    state.services.put({
      ...b,
      spec: { ...b.spec, id: 'old', container: state.services.get('demo_a').spec.container },
    });
  });
  const next = publishing(80, {}, { image: 'box:2' });
  expect(world.deploy({ a: next, b: next }).applied.warnings[0]).toContain('demo_b has port 80/tcp too');
  world.live(20_000);
  expect([listed(world, 'demo_a'), listed(world, 'demo_b')]).toEqual([[], []]);
  expect(new Set(world.up().map((task) => task.node)).size).toBe(2);
});

test('a release that fails leaves the old port with the old tasks', () => {
  const world = worldOf()
    .deploy({ web: publishing(80) })
    .settle();
  world.deploy({ web: publishing(81, {}, { image: 'missing' }) }).live(5000);
  expect(listed(world)).toContain(80);
  world.deploy({ web: publishing(81) }).live(10_000);
  expect(listed(world)).toEqual([81]);
});

test('services can swap their ports in one deploy, and no port is ever listed twice', () => {
  const world = worldOf()
    .deploy({ a: publishing(80), b: publishing(81) })
    .settle();
  world.deploy({ a: publishing(81), b: publishing(80) }).live(10_000, () => {
    expect([...listed(world, 'demo_a'), ...listed(world, 'demo_b')].sort()).toEqual([80, 81]);
  });
  expect([listed(world, 'demo_a'), listed(world, 'demo_b')]).toEqual([[81], [80]]);
});

test("a node's busy ports and errors are warnings, and ps shows a node where the port does answer", () => {
  const world = worldOf([able('n1', { busyPorts: ['53/udp', '22/tcp'] }), able('n2', { error: 'nft failed' })]);
  world.run(({ state }) => state.nodes.put({ ...world.node('n2'), address: '10.0.0.2' }));
  world.deploy({ web: publishing(53, { protocol: 'udp' }, { placement: on('n1') }) }).live(2000);
  expect(warningsOf(world)).toEqual([
    'demo_web: port 53/udp is left alone on n1, where something else uses it',
    "n2 could not apply the cluster network's latest change: nft failed",
  ]);
  expect(world.progress().warnings).toEqual(warningsOf(world));
  expect(world.ps()[0].ports).toMatchObject([{ address: '10.0.0.2' }]);
});

test.each([
  ["its stack's", net('back', { internal: true })],
  ["the cluster's", net('vault', { external: true })],
])('a service that is only on an internal network of %s publishes nothing, and is in no way', (_whose, network) => {
  const ports = [port(5432), port(5433, { mode: 'host' })];
  const db = networked({ networks: [network], ports, replicas: 2 });
  const world = worldOf([able('n1')]).do(createNetwork, { name: 'vault', internal: true });
  const warnings = [expect.stringContaining('demo_db: its ports are not published')];
  expect(world.plan({ db }).warnings).toEqual(warnings);
  expect(world.deploy({ db }).applied.warnings).toEqual(warnings);
  world.settle();
  expect(assignedTo(world, 'n1').map(({ container }) => container.ports)).toEqual([undefined, undefined]);
  expect(listed(world, 'demo_db')).toEqual([]);
  world.deploy({ db: networked({ networks: [network, net()], ports }) }, 'other').settle();
  expect([listed(world, 'other_db'), world.spread('other_db')]).toEqual([[5432], { n1: 1 }]);
  expect(() => world.deploy({ db: networked({ ports }) })).toThrow('other_db has it');
});

test('a port is not said to answer on a node that leaves it alone or has not joined', () => {
  const world = worldOf([able('n1', { busyPorts: ['8080/tcp'] }), able('n2'), unable('n3')]);
  world.deploy({ web: publishing(8080) }).live(2000);
  expect(endpointLines(endpointsOf(world.ps()))[1]).toMatch(/on every node but n1, n3$/);
});
