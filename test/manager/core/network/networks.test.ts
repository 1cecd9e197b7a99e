import { expect, test } from 'vitest';
import { rebalance } from '../../../../manager/core/commands/rebalance.ts';
import { removeStack, restartServices } from '../../../../manager/core/commands/stacks.ts';
import { endpointOf } from '../../../../manager/core/network/listings.ts';
import { createNetwork, networkViews, removeNetwork } from '../../../../manager/core/network/networks.ts';
import { setUpOffline } from '../../../../manager/core/network/set-up.ts';
import { VERSION } from '../../../../shared/util/version.ts';
import { port } from '../../world.ts';
import { able, assignedTo, listingOf, net, networked, on, unable, warningsOf, worldOf } from './support.ts';

const endpoint = (world, name) => endpointOf(world.state, world.state.tasksOf(name).at(-1));
const external = (name) => networked({ networks: [net(name, { external: true })] });

test("an external network is the cluster's once someone has made it, and a task's container never changes for that", () => {
  const world = worldOf([able('n1')])
    .deploy({ web: external('proxy') })
    .settle();
  const before = assignedTo(world, 'n1');
  expect(before).toMatchObject([{ container: { networks: [{ name: 'proxy' }] } }]);
  expect(before[0].network).toBeUndefined();
  world.do(createNetwork, { name: 'proxy', internal: true });
  expect(assignedTo(world, 'n1')).toEqual(before);
  world.do(restartServices, ['demo_web']).live(10_000);
  expect(endpoint(world, 'demo_web')).toMatchObject({ networks: ['proxy'], isInternal: true, isServing: true });
});

test("a stack's network can be shared, and lasts until the last service has left it", () => {
  const world = worldOf()
    .deploy({ web: networked() })
    .deploy({ app: external('demo_default') }, 'other')
    .settle();
  const view = { name: 'demo_default', internal: false, stack: 'demo' };
  expect(networkViews(world.state)).toEqual([{ ...view, services: ['demo_web', 'other_app'] }]);
  world.do(removeStack, 'demo').settle();
  expect(networkViews(world.state)).toEqual([{ ...view, services: ['other_app'] }]);
  world.do(removeStack, 'other').settle();
  expect([networkViews(world.state), world.state.network.listings.size]).toEqual([[], 0]);
});

test('a network that a user made stays until it is removed, which is refused while it is in use', () => {
  const world = worldOf()
    .do(createNetwork, { name: 'proxy' })
    .deploy({ web: external('proxy') })
    .settle();
  expect(() => world.do(createNetwork, { name: 'proxy' })).toThrow('exists already');
  expect(() => world.do(removeNetwork, 'proxi')).toThrow(/there is no network proxi.*proxy/);
  world.do(removeStack, 'demo');
  expect(() => world.do(removeNetwork, 'proxy')).toThrow('the network proxy is in use by demo_web');
  expect(networkViews(world.settle().do(removeNetwork, 'proxy').state)).toEqual([]);
});

test('a task can be on both kinds of network, and has a way out unless all of them are internal', () => {
  const [back, lan] = [net('back', { internal: true }), net('lan', { isLocal: true })];
  const world = worldOf([able('n1')]);
  world.deploy({ db: networked({ networks: [back] }), web: networked({ networks: [back, lan] }) });
  expect(assignedTo(world, 'n1').find((task) => task.service === 'demo_web').container.networks).toEqual([
    { ...lan, aliases: ['demo-web-1', 'demo_web_1'] },
  ]);
  expect([endpoint(world, 'demo_db').isInternal, endpoint(world, 'demo_web').isInternal]).toEqual([true, undefined]);
});

test('a change to a network is warned of only where the node has made that network itself', () => {
  const warnings = (node, more) => {
    const world = worldOf([node])
      .deploy({ web: networked({ networks: [net('n', more)] }) })
      .settle();
    return world.deploy({ web: networked({ networks: [net('n', { ...more, internal: true })] }) }).applied.warnings;
  };
  const warning = [expect.stringContaining('network n: a change of internal, driver or their settings is not applied')];
  expect(warnings(able('n1'), {})).toEqual([]);
  expect(warnings(able('n1'), { isLocal: true })).toEqual(warning);
  expect(warnings(unable('n1'), {})).toEqual(warning);
});

test('nodes that can join are preferred, by a rebalance too, and the others take what is left', () => {
  const world = worldOf([unable('n1'), able('n2')]);
  world.deploy({ web: networked({ replicas: 4, placement: { maxReplicasPerNode: 3 } }) }).settle();
  expect(world.spread()).toEqual({ n1: 1, n2: 3 });
  expect(world.do(rebalance, undefined).live(20_000).spread()).toEqual({ n1: 1, n2: 3 });
});

test('services that a node cuts off from each other are warned of, and those that share the node are not', () => {
  const world = worldOf([able('n1'), unable('n2')]);
  const file = (node) => ({ web: networked({ placement: on(node) }), db: networked({ placement: on('n2') }) });
  const warning = 'demo_db on n2 is cut off from demo_web, since n2 is not on the cluster network: it is not root';
  expect(world.plan(file('n2')).warnings).toEqual([]);
  expect(world.plan(file('n1')).warnings).toEqual([warning]);
  expect(world.deploy(file('n1')).live(2000).progress().warnings).toEqual([warning]);
});

test("after an upgrade tasks stay as they are, and new ones also join the node's own network while those are on it", () => {
  const world = worldOf([{ name: 'n1', version: '0.3.0' }]);
  const file = (image) => ({ web: networked({ image, ports: [port(80)] }), db: networked() });
  const before = assignedTo(world.deploy(file('box:1')).settle(), 'n1');
  world
    .hello('n1', able('n1', { busyPorts: ['80/tcp'] }), VERSION)
    .deploy(file('box:1'))
    .live(2000);
  // The declared ports are only for the agent's watch, and change no container.
  const after = assignedTo(world, 'n1').map(({ declaredPorts: _, ...task }) => task);
  expect([after, listingOf(world).ports]).toEqual([before, []]);

  const newest = () => assignedTo(world, 'n1').at(-1);
  world.deploy(file('box:2'));
  expect(warningsOf(world)).toEqual([]);
  expect(world.live(10_000).up('demo_web')).toMatchObject([{ image: 'box:2' }]);
  expect(newest()).toMatchObject({
    network: {},
    container: { networks: [{ name: 'demo_default' }], ports: undefined },
  });
  world.do(restartServices, ['demo_db']).live(10_000);
  expect(newest()).toMatchObject({ service: 'demo_db', network: {}, container: { networks: undefined } });
});

test('a task from before its node joined is named as cut off from other nodes, with the remedy', () => {
  const world = worldOf([able('n1'), { name: 'n2', version: '0.3.0' }]);
  world.deploy({ web: networked({ placement: on('n1') }), db: networked({ placement: on('n2') }) }).settle();
  expect(warningsOf(world)).toEqual([expect.stringContaining('its agent is 0.3.0, and needs to be 0.5.0')]);
  world.hello('n2', able('n2'), VERSION);
  expect(warningsOf(world)).toEqual([expect.stringContaining('"berth restart" fixes that')]);
  expect(warningsOf(world.do(restartServices, ['demo_db']).live(10_000))).toEqual([]);
});

test('an external network that the cluster lacks is warned of until a task runs on it, but not offline', () => {
  const [world, services] = [worldOf(), { web: external('proxy') }];
  const warnings = [expect.stringContaining('network proxy is external and is no cluster network')];
  expect(world.plan(services).warnings).toEqual(warnings);
  expect(world.deploy(services).applied.warnings).toEqual(warnings);
  expect(world.settle().plan(services).warnings).toEqual([]);
  expect(worldOf().do(createNetwork, { name: 'proxy' }).plan(services).warnings).toEqual([]);
  const offline = worldOf();
  setUpOffline(offline.state);
  expect(offline.plan(services).warnings).toEqual([]);
});
