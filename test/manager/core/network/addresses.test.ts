import { expect, test } from 'vitest';
import { removeNode } from '../../../../manager/core/commands/nodes.ts';
import { removeStack, restartServices } from '../../../../manager/core/commands/stacks.ts';
import { dotted, nodeCapacity, planOf, tunnelMtu } from '../../../../manager/core/network/addresses.ts';
import { setUpNetwork } from '../../../../manager/core/network/set-up.ts';
import { planOffline } from '../../../../manager/core/plan/offline.ts';
import { addressKey } from '../../../../manager/core/state/network.ts';
import { nodeViews } from '../../../../manager/core/views/nodes.ts';
import { stackOf } from '../../world.ts';
import { able, listingOf, net, networked, on, subnetOf, unable, worldOf } from './support.ts';

const addresses = (world) => world.ps().map((task) => task.address);
/** Room for three nodes with ten tasks each. */
const SMALL = { range: '10.9.0.0/26', nodePrefix: 28 };

test.each(['0.0.0.0', '10.212.0.17', '192.168.100.255', '255.255.255.255'])('%s is the same as a number', (address) => {
  expect(dotted(addressKey(address))).toBe(address);
  expect(addressKey(`${address}/24`)).toBe(addressKey(address));
});

test('each node that can join gets a subnet, and each task an address in it', () => {
  const world = worldOf([able('n1'), unable('n2'), able('n3')]);
  expect(['n1', 'n2', 'n3'].map((name) => subnetOf(world, name))).toEqual([
    '10.212.0.0/24',
    undefined,
    '10.212.1.0/24',
  ]);
  world.deploy({ web: networked({ replicas: 4 }) });
  expect(addresses(world).sort()).toEqual(['10.212.0.2', '10.212.0.3', '10.212.1.2', '10.212.1.3']);
});

test('the default range takes 960 nodes, and widened to a /11 more than 5,000, with nothing renumbered', () => {
  const world = worldOf().deploy({ web: networked() }).settle();
  const before = [addresses(world), listingOf(world)];
  expect(nodeCapacity(planOf(world.state))).toBe(960);
  world.run((tx) => setUpNetwork(tx, { range: '10.192.0.0/11' }));
  expect(nodeCapacity(planOf(world.state))).toBe(8128);
  expect([addresses(world), listingOf(world)]).toEqual(before);
  world.run((tx) => setUpNetwork(tx, {}));
  expect([planOf(world.state).range, world.writes]).toEqual(['10.192.0.0/11', 0]);
});

test('another range is refused while a task has an address, and renumbers the nodes once none has', () => {
  const world = worldOf().deploy({ web: networked() }).settle();
  const move = () => world.run((tx) => setUpNetwork(tx, { range: '172.28.0.0/16' }));
  expect(move).toThrow('the cluster network is 10.212.0.0/14, with a /24 for each node, and has 1 task on it');
  world.scale({ demo_web: 0 }).settle();
  move();
  expect([subnetOf(world, 'n1'), listingOf(world).address]).toEqual(['172.28.0.0/24', '172.28.240.1']);
});

test.each([
  ['10.9.0.1/16', 'write 10.9.0.0/16'],
  ['11.0.0.0/16', 'would hide public addresses'],
  ['10.9.0.0/24', 'has no room for a /24'],
])('the range %s is refused', (range, message) => {
  expect(() => worldOf([], { range })).toThrow(message);
});

test('a node whose routes overlap the range says so, and joins when they no longer do', () => {
  const world = worldOf([able('n1', { routes: ['0.0.0.0/1', '10.213.4.0/24'] })]);
  const why = "its route to 10.213.4.0/24 overlaps the cluster's range 10.212.0.0/14";
  expect(nodeViews(world.state)[0].network).toMatchObject({ subnet: null, obstacle: expect.stringContaining(why) });
  expect([...world.state.events.values()].filter(({ type }) => type === 'node.off-network')).toHaveLength(1);
  world.hello('n1', { clusterNetwork: { routes: ['0.0.0.0/1'] } });
  expect(nodeViews(world.state)[0].network).toMatchObject({ subnet: '10.212.0.0/24', obstacle: null });
});

test('a node that meets an obstacle keeps its subnet for as long as a task there has an address', () => {
  const world = worldOf([able('n1')])
    .deploy({ web: networked() })
    .settle();
  world.hello('n1', { clusterNetwork: { obstacle: 'nft is gone' } }).scale({ demo_web: 2 });
  expect([subnetOf(world, 'n1'), ...addresses(world)]).toEqual(['10.212.0.0/24', '10.212.0.2', null]);
  world.scale({ demo_web: 0 }).settle();
  expect(subnetOf(world, 'n1')).toBeUndefined();
});

test("the MTU is the smallest node's less the tunnel's headers", () => {
  const world = worldOf([
    able('n1', { mtu: 9000 }),
    able('n2', { mtu: 1280 }),
    able('n3', { mtu: 576, obstacle: 'no' }),
  ]);
  expect(tunnelMtu(world.state)).toBe(1150);
  expect(tunnelMtu(world.do(removeNode, 'n2', false).state)).toBe(8870);
});

test('an address that was just given up is not the next to be handed out', () => {
  const world = worldOf([able('n1')]);
  const seen = new Set();
  for (let round = 0; round < 20; round++) {
    seen.add(addresses(world.deploy({ web: networked() }).settle())[0]);
    world.do(removeStack, 'demo').settle();
  }
  expect(seen.size).toBe(20);
});

test('the addresses of tasks on a cut-off node are held until it says that they have stopped', () => {
  const world = worldOf([able('n1'), able('n2')])
    .deploy({ web: networked({ replicas: 2 }) })
    .settle();
  const held = () => [...world.state.network.holdersByNode.of(world.node('n1').id).keys()].map(dotted);
  world.down('n1').live(10_000);
  expect([world.spread(), held()]).toEqual([{ n2: 2 }, ['10.212.0.2']]);
  world.hello('n1').settle();
  expect(held()).toEqual([]);
});

test('a full subnet is a stated reason, and its tasks can still be updated in place', () => {
  const world = worldOf([able('n1')], SMALL)
    .deploy({ web: networked({ replicas: 11 }) })
    .settle();
  expect(world.ls()).toMatchObject({ running: 10, reason: 'no suitable node (no free network address on 1 node)' });
  expect(world.why().groups[0].objections[0].message).toContain('its /28 of the cluster network is full at 10 tasks');
  world.scale({ demo_web: 10 }).deploy({ web: networked({ image: 'box:2' }) });
  world.live(120_000, () => {
    const live = world.ps(undefined, true).flatMap((task) => task.address ?? []);
    expect(new Set(live).size).toBe(live.length);
  });
  expect(world.up().map((task) => task.image)).toEqual(Array(10).fill('box:2'));
});

test("a full range is a stated reason, and a removed node's subnet is reused only if nothing can be running on it", () => {
  const world = worldOf(
    ['n1', 'n2', 'n3', 'n4'].map((name) => able(name)),
    SMALL,
  );
  world.deploy({ web: networked({ placement: on('n4') }), db: networked({ placement: on('n1') }) }).settle();
  expect(JSON.stringify(world.why())).toContain("the cluster's range 10.9.0.0/26 has no subnet left for it");
  world.down('n1').do(removeNode, 'n1', true).hello('n4', { cpus: 2 });
  expect(subnetOf(world, 'n4')).toBeUndefined();
  world.do(removeNode, 'n2', false).settle();
  expect(world.up('demo_web')).toMatchObject([{ node: 'n4', address: '10.9.0.18' }]);
  world.wait(8 * 86_400_000).join(able('n5'));
  expect(subnetOf(world, 'n5')).toBe('10.9.0.0/28');
});

test('a virtual address stays through updates, restarts and scaling to nothing, and dnsrr has none', () => {
  const world = worldOf().deploy({ web: networked(), db: networked() }).settle();
  const { address } = listingOf(world);
  expect(address).not.toBe(listingOf(world, 'demo_db').address);
  world.deploy({ web: networked({ image: 'box:2', networks: [net('other')] }) }).live(10_000);
  world.do(restartServices, ['demo_web']).live(10_000).scale({ demo_web: 0 }).settle();
  expect([listingOf(world).address, listingOf(world, 'demo_db')]).toEqual([address, undefined]);
  world.deploy({ web: networked({ own: { reach: { endpointMode: 'dnsrr' } } }) });
  expect(listingOf(world).address).toBeUndefined();
});

test('more services than there are virtual addresses are refused', () => {
  const many = Object.fromEntries(Array.from({ length: 15 }, (_, index) => [`s${index}`, networked({ replicas: 0 })]));
  expect(() => worldOf([], SMALL).deploy(many)).toThrow('15 services with a virtual address, and 10.9.0.48/28 has 14');
});

test('a fixed address is held by one task of a node', () => {
  const networks = [net('lan', { isLocal: true, ipv4Address: '172.30.0.5' })];
  const world = worldOf([able('n1')])
    .deploy({ web: networked({ networks, replicas: 2 }) })
    .settle();
  expect(world.ls().running).toBe(1);
  expect(JSON.stringify(world.why())).toContain('needs the address 172.30.0.5 on lan, held by demo_web');
});

test('services on a local bridge share a node, and each has an address of its own for its cluster networks', () => {
  const member = networked({ networks: [net(), net('lan', { isLocal: true })] });
  const world = worldOf().deploy({ a: member, b: member, c: member }).settle();
  expect([Object.values(world.spread()), new Set(addresses(world)).size]).toEqual([[3], 3]);
});

test('nodes in a file are on the cluster network unless it says otherwise, however many there are', () => {
  const nodes = Array.from({ length: 1000 }, (_, index) => ({ name: `n${index}` }));
  expect(planOffline(stackOf({ web: networked({ mode: 'global' }) }), nodes).services[0].pending).toBe(0);
  const mixed = [{ name: 'a' }, { name: 'b', agentVersion: '0.3.0' }, { name: 'c', network: { obstacle: 'no' } }];
  expect(planOffline(stackOf({ web: networked({ replicas: 3 }) }), mixed).services[0].placed).toEqual({ a: 3 });
});
