import { expect, test } from 'vitest';
import { changeNode, removeNode } from '../../../../manager/core/commands/nodes.ts';
import { removeStack, restartServices } from '../../../../manager/core/commands/stacks.ts';
import { able, assignedTo, net, networked, on, worldOf as plainWorld, unable, warningsOf } from './support.ts';

const plugins = { volume: [], log: [], network: ['bridge', 'macvlan', 'ipvlan'] };
const worldOf = (nodes = ['n1', 'n2', 'n3'].map((name) => able(name))) =>
  plainWorld(nodes.map((node) => ({ lans: [], ...node, plugins })));
const POOL = { subnet: '10.77.0.0/24', gateway: '10.77.0.1', ipRange: '10.77.0.192/30' };
const lan = (pool = {}, more = {}) =>
  net('lan', {
    driver: 'macvlan',
    driverOptions: { parent: 'eth0' },
    ipam: { pools: [{ ...POOL, ...pool }] },
    ...more,
  });
const onLan = (network, keys = {}) => networked({ networks: [network], ...keys });
const lastParts = (world) =>
  [...world.state.nodes.values()]
    .flatMap(({ name }) => assignedTo(world, name))
    .filter(({ desired }) => desired === 'running')
    .map(({ container }) => Number(container.networks[0].ipv4Address.split('.')[3]))
    .sort((a, b) => a - b);

test('tasks on a LAN get distinct addresses, whatever their node, service, stack or driver', () => {
  const world = worldOf([able('n1'), able('n2'), unable('n3')])
    .deploy({ web: networked({ networks: [net(), lan()], replicas: 2 }) })
    .deploy({ app: onLan(lan({}, { name: 'twin', driver: 'ipvlan' }), { placement: on('n3') }) }, 'other')
    .deploy({ app: onLan(net('lan', { external: true })) }, 'guest')
    .settle();
  expect(lastParts(world)).toEqual([192, 193, 194, 195]);
  expect(world.ps()[0]).toMatchObject({ lanAddresses: [expect.stringMatching(/^10\.77\.0\.19/)] });
});

test.each([
  [{ gateway: '10.77.0.193', auxAddresses: { host: '10.77.0.194' } }, [192, 195]],
  [{ gateway: undefined }, [193, 194, 195]],
  [{ subnet: '10.77.0.0/29', ipRange: undefined }, [2, 3, 4, 5, 6]],
])('the pool %j gives only %j, and then says that it is full', (pool, given) => {
  const world = worldOf()
    .deploy({ web: onLan(lan(pool), { replicas: 6 }) })
    .settle();
  expect([lastParts(world), world.ls().reason]).toEqual([given, expect.stringContaining('no free LAN address')]);
});

test('a fixed address is not handed out, and one that is fixed later waits for the task that has it', () => {
  const fixed = (last) => onLan(lan({}, { ipv4Address: `10.77.0.${last}` }), { placement: on('n2') });
  const web = onLan(lan(), { placement: on('n1') });
  const world = worldOf()
    .deploy({ web, dns: fixed(192) })
    .settle();
  expect(lastParts(world)).toEqual([192, 193]);
  world.deploy({ late: fixed(193) }, 'other').settle();
  expect(lastParts(world)).toEqual([192, 193]);
  world.do(restartServices, ['demo_web']).live(10_000);
  expect(lastParts(world)).toEqual([192, 193, 194]);
});

test.each(['stop-first', 'start-first'])('a pool of one address is updated %s, drained and passed on', (order) => {
  const one = (keys) => onLan(lan({ ipRange: '10.77.0.50/32' }), { update: { order }, ...keys });
  const world = worldOf([able('n1'), able('n2')])
    .deploy({ web: one() })
    .settle();
  const isAlone = () => expect(world.ps(undefined, true).filter(({ up }) => up).length).toBeLessThan(2);
  world.deploy({ web: one({ image: 'box:2' }) }).live(20_000, isAlone);
  expect(world.up()).toMatchObject([{ image: 'box:2', node: 'n1' }]);
  world.do(changeNode, 'n1', { availability: 'drain' }).live(20_000, isAlone);
  expect(world.up()).toMatchObject([{ node: 'n2', lanAddresses: ['10.77.0.50'] }]);
  world.do(changeNode, 'n1', { availability: 'active' });
  world.deploy({ app: one({ placement: on('n1') }) }, 'other').live(5000, isAlone);
  world.do(removeStack, 'demo').live(10_000, isAlone);
  expect(assignedTo(world, 'n1').at(-1)).toMatchObject({ service: 'other_app', desired: 'running' });
});

const external = (keys = {}, more = {}) => onLan(net('lan', { external: true, ...more }), keys);
const having = (name, more = {}) => ({ ...able(name), lans: [{ name: 'lan', pools: [POOL], addresses: [], ...more }] });
const AUTOMATIC = { pools: [{ subnet: '172.18.0.0/16', gateway: '172.18.0.1' }], isAutomatic: true };
const addressesOf = (world) => world.up().flatMap(({ lanAddresses = [] }) => lanAddresses);
const objections = (world, name) => world.why(name).groups.flatMap((group) => group.objections.map((it) => it.message));

test("an external LAN's addresses come from the nodes' own ranges, and are clear of other containers'", () => {
  const addresses = [
    { address: '10.77.0.194', container: 'pihole' },
    { address: '10.77.0.192', container: 'old', isStopped: true },
  ];
  const world = worldOf([having('n1', { addresses }), having('n2'), able('n3')])
    .deploy({ web: external() })
    .settle();
  expect([lastParts(world), world.applied.warnings]).toEqual([[195], []]);
  world.deploy({ web: external({ replicas: 2 }) }, 'other').settle();
  expect([lastParts(world), world.spread().n3]).toEqual([[193, 195], undefined]);
  expect(objections(world, 'other_web')).toContain('needs the network lan, which its Docker lacks');
});

test('an upgraded agent keeps the task whose address Docker chose, and nobody else is given that', () => {
  const world = worldOf([{ ...able('n1'), lans: undefined }])
    .deploy({ web: external() })
    .settle();
  const [taskId] = world.ids();
  const before = assignedTo(world, 'n1');
  world.hello('n1', having('n1', { addresses: [{ address: '10.77.0.194', container: 'c', taskId }] }));
  world.join({ ...having('n2'), plugins }).deploy({ web: external({ placement: on('n2') }) }, 'other');
  expect([assignedTo(world.live(5000), 'n1'), addressesOf(world)]).toEqual([before, ['10.77.0.195']]);
  expect(warningsOf(world)).toEqual([]);
  world.hello('n1', having('n1', { addresses: [{ address: '10.77.0.195', container: 'by-hand' }] }));
  expect(warningsOf(world)).toEqual([
    expect.stringMatching(/^by-hand on n1 and other_web on n2 have the same address/),
  ]);
});

test('each LAN with no subnet is given one of its own, the same on every node', () => {
  const bare = (name) => onLan(lan({}, { name, ipam: undefined }), { replicas: 2 });
  const world = worldOf()
    .deploy({ web: bare('a') })
    .deploy({ web: bare('b') }, 'other')
    .settle();
  expect(addressesOf(world).sort()).toEqual(['172.16.192.2', '172.16.192.3', '172.16.193.2', '172.16.193.3']);
  const [{ container }] = assignedTo(world, world.home('other_web')).filter(({ stack }) => stack === 'other');
  expect(container.networks[0].ipam).toEqual({ pools: [{ subnet: '172.16.193.0/24' }] });
});

test('IPv6 addresses are handed out too, however a fixed one is spelt', () => {
  const ipam = { pools: [POOL, { subnet: 'fd00:77::/64' }] };
  const fixed = onLan(lan({}, { ipam, enableIpv6: true, ipv6Address: 'FD00:77:0::2' }));
  const world = worldOf()
    .deploy({ web: onLan(lan({}, { ipam, enableIpv6: true }), { replicas: 2 }), fixed })
    .settle();
  const given = addressesOf(world).filter((address) => address.includes(':'));
  expect(given.sort()).toEqual(['fd00:77::2', 'fd00:77::3', 'fd00:77::4']);
});

test('where Docker chose the subnet, all tasks stay with one engine, and leave it together', () => {
  const world = worldOf([having('n1', AUTOMATIC), having('n2', AUTOMATIC)])
    .deploy({ web: external({ replicas: 2 }) })
    .deploy({ web: external() }, 'other')
    .settle();
  const isOnOneNode = () => expect(Object.keys(world.spread()).length).toBeLessThan(2);
  const home = world.home('demo_web');
  expect(world.spread()).toEqual({ [home]: 3 });
  world.change(home, { availability: 'drain' }).live(30_000, isOnOneNode);
  expect(world.spread()).toEqual({ [home === 'n1' ? 'n2' : 'n1']: 3 });
});

const FIXED = [{ ipv4Address: '10.77.0.53' }, { ipv6Address: 'fd00::53' }, { macAddress: '02:00:00:00:00:53' }];

test.each(FIXED)('one task at a time has %j, through replicas, stacks, updates and a drain', (fixed) => {
  const dns = (keys) => external({ update: { order: 'start-first' }, ...keys }, fixed);
  const world = worldOf([having('n1'), having('n2')]);
  const isAlone = () => expect(world.up().length).toBeLessThan(2);
  world.deploy({ web: dns({ replicas: 2 }) }).live(5000, isAlone);
  world.deploy({ web: dns() }, 'other').live(5000, isAlone);
  expect(objections(world, 'other_web').join()).toMatch(/held by demo_web on n\d/);
  world.do(removeStack, 'demo').live(5000, isAlone);
  world.deploy({ web: dns({ image: 'box:2' }) }, 'other').live(10_000, isAlone);
  const home = world.home('other_web');
  world.change(home, { availability: 'drain' }).live(10_000, isAlone);
  expect(world.up()).toMatchObject([{ image: 'box:2', node: home === 'n1' ? 'n2' : 'n1' }]);
});

test('a fixed address leaves a lost node only once that is given up, or if on_disconnect says so', () => {
  const lose = (placement) => {
    const world = worldOf([having('n1')]).deploy({ web: external({ placement }, FIXED[0]) });
    return world
      .settle()
      .join({ ...having('n2'), plugins })
      .down('n1')
      .live(60_000);
  };
  expect(lose({ onDisconnect: 'replace' }).spread().n2).toBe(1);
  const world = lose({});
  expect([world.spread().n2, world.why().fix]).toEqual([undefined, expect.stringContaining('berth node rm n1')]);
  expect(world.do(removeNode, 'n1', true).live(5000).spread()).toEqual({ n2: 1 });
  expect(lose({}).hello('n1').live(10_000).up()).toHaveLength(1);
});

test('a fixed address waits for a running container on another node, and not for a stopped one', () => {
  const holder = { address: '10.77.0.53', container: 'pihole' };
  const world = worldOf([having('n1', { addresses: [holder] }), having('n2')])
    .deploy({ web: external({ placement: on('n2') }, FIXED[0]) })
    .settle();
  expect(objections(world)).toContain('needs the address 10.77.0.53 on lan, held by the container pihole on n1');
  world.hello('n1', having('n1', { addresses: [{ ...holder, isStopped: true }] })).settle();
  expect(world.spread()).toEqual({ n2: 1 });
});
