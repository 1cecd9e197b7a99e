import { expect, test } from 'vitest';
import { changeNode } from '../../../manager/commands/nodes.ts';
import { removeStack, restartService } from '../../../manager/commands/stacks.ts';
import { able, assignedTo, net, networked, on, worldOf as plainWorld, unable } from './support.ts';

const plugins = { volume: [], log: [], network: ['bridge', 'macvlan', 'ipvlan'] };
const worldOf = (nodes = ['n1', 'n2', 'n3'].map((name) => able(name))) =>
  plainWorld(nodes.map((node) => ({ ...node, plugins })));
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
  world.do(restartService, 'demo_web').live(10_000);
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

test('a LAN whose addresses Docker has to choose is warned of', () => {
  const warnings = (more) => worldOf().plan({ web: onLan(lan({}, more)) }).warnings;
  expect([warnings({}), warnings({ ipam: { driver: 'dhcp', pools: [] } })]).toEqual([[], []]);
  expect(warnings({ ipam: undefined })).toEqual([expect.stringContaining('lan has no IPv4 subnet')]);
  expect(warnings({ enableIpv6: true })).toEqual([expect.stringContaining('chooses its IPv6 addresses')]);
});
