import { expect, test } from 'vitest';
import { rebalance } from '../../../../../manager/core/commands/rebalance.ts';
import { repin } from '../../../../../manager/core/storage/repinning.ts';
import { fullSet } from '../../../../../manager/dispatcher/assignments.ts';
import { bind, GiB, on, port, service, volume, World } from '../../../world.ts';

const needs = (gib) => ({ reservations: { memoryBytes: gib * GiB } });
const sidecar = (more = {}) => service({ shares: { network: 'demo_vpn' }, ...more });
const nodesOf = (world) => Object.keys(world.spread());
const lan = (more) => ({ networks: [{ name: 'lan', aliases: [], ...more }] });

test.for([
  ['a volume', { mounts: [volume('data')] }, { mounts: [volume('data', { readOnly: true })] }],
  ['a writable bind', { mounts: [bind('/srv/media', { readOnly: true })] }, { mounts: [bind('/srv/media/tv')] }],
  ['a network namespace', { shares: { network: 'demo_b' } }, {}],
  ['processes', {}, { shares: { pid: 'demo_a' } }],
  ['IPC', {}, { shares: { ipc: 'demo_a' } }],
  ['volumes_from', {}, { shares: { volumesFrom: [{ service: 'demo_a' }] } }],
  ['a network with a fixed address', lan({ ipv4Address: '172.30.0.2', isLocal: true }), lan({ isLocal: true })],
])('services that share %s go where both fit, and stay together through an update', ([, a, b]) => {
  const world = new World([{ name: 'n1', memoryBytes: 5 * GiB }, 'n2', { name: 'n3', memoryBytes: 5 * GiB }]);
  const stack = (image) => ({ a: service({ ...a, ...needs(3), image }), b: service({ ...b, ...needs(3), image }) });
  expect(world.plan(stack('box:1'))).toMatchObject({
    warnings: [],
    services: [{ placed: { n2: 1 } }, { placed: { n2: 1 } }],
  });
  expect(world.deploy(stack('box:1')).live(2000).deploy(stack('box:2')).live(10_000).spread()).toEqual({ n2: 2 });
  expect(world.progress().verdict).toBe('converged');
});

test.for([
  ['only read', bind('/etc/app', { readOnly: true }), {}],
  ['a socket', bind('/var/run/docker.sock'), {}],
  ['on NFS', volume('files', { driverOptions: { type: 'nfs' } }), {}],
  ['a path that is the same on all nodes', bind('/mnt/nas'), { sticky: false }],
])('what is %s makes no group', ([, mount, placement]) => {
  const spec = (image) => service({ image, replicas: 1, mounts: [mount], placement });
  expect(nodesOf(new World().deploy({ a: spec('a'), b: spec('b') }).live(2000))).toHaveLength(2);
});

test('a group that fits no node waits whole, says so, and starts when one has room', () => {
  const world = new World().deploy({ vpn: service(needs(5)), app: sidecar(needs(5)) }).live(5000);
  expect([world.up(), world.progress().verdict]).toEqual([[], 'failed']);
  expect(world.ls('demo_vpn').reason).toMatch(
    /demo_app and demo_vpn share the network of demo_vpn, and need one node for all; n1 can't take the whole group \(demo_app: needs 5/,
  );
  expect(
    world
      .hello('n3', { memoryBytes: 16 * GiB })
      .live(2000)
      .spread(),
  ).toEqual({ n3: 2 });
});

test.for([
  ['drained', (world, name) => world.change(name, { availability: 'drain' })],
  ['lost', (world, name) => world.down(name)],
  ['no longer eligible for one', (world, name) => world.change(name, { setLabels: { vpn: 'no' } })],
  ['too small for both', (world, name) => world.hello(name, { memoryBytes: 4 * GiB })],
])('a group moves as one when its node is %s', ([, harm]) => {
  const vpn = service({ ...needs(3), placement: { constraints: ['node.labels.vpn != no'] } });
  const world = new World().deploy({ vpn, app: sidecar(needs(3)), log: sidecar() }).live(2000);
  const [home] = nodesOf(world);
  harm(world, home).live(10_000);
  expect(Object.values(world.spread())).toEqual([3]);
  expect(nodesOf(world)).not.toContain(home);
});

test('a new constraint on one member takes the others along, also under start-first', () => {
  const own = { updateConfig: { order: 'start-first' } };
  const stack = (node) => ({ vpn: service(), app: sidecar({ placement: on(node), own }) });
  const world = new World().deploy(stack('n1')).live(2000);
  expect(world.plan(stack('n3')).services.map(({ placed }) => placed)).toEqual([{ n3: 1 }, { n3: 1 }]);
  expect(world.deploy(stack('n3')).live(10_000).spread()).toEqual({ n3: 2 });
});

test('a service that begins to share joins the other', () => {
  const world = new World().deploy({ app: service(), vpn: service() }).live(2000);
  const home = world.home('demo_vpn');
  expect(world.deploy({ app: sidecar(), vpn: service() }).live(10_000).spread()).toEqual({ [home]: 2 });
});

test("one member's data holds all of them, and its move takes all of them", () => {
  const world = new World().deploy({ vpn: service(), app: sidecar({ mounts: [volume('data')] }) }).live(2000);
  const [home] = nodesOf(world);
  const ids = world.ids();
  expect(fullSet(world.state, world.node(home).id).tasks.map((task) => task.irreplaceable)).toEqual([true, true]);
  expect(world.down(home).live(60_000).up()).toEqual([]);
  expect(world.ls('demo_vpn').reason).toContain(`share the network of demo_vpn, and the volume data is on ${home}`);
  expect(world.hello(home).live(2000).ids()).toEqual(ids);

  const to = home === 'n1' ? 'n2' : 'n1';
  const [fromNodeId, toNodeId] = [world.node(home).id, world.node(to).id];
  const { volumeMove } = world.state.volumes.tables;
  world.run(() => volumeMove.put({ volume: 'data', fromNodeId, toNodeId }));
  world.live(2000).run((tx) => {
    volumeMove.delete('data');
    repin(tx, 'data', fromNodeId, toNodeId);
  });
  expect(world.live(5000).spread()).toEqual({ [to]: 2 });
});

test('a member that waits for its lost node keeps the others waiting', () => {
  const world = new World()
    .deploy({ vpn: service({ placement: { onDisconnect: 'wait' } }), app: sidecar() })
    .live(2000);
  expect(world.down(nodesOf(world)[0]).live(60_000).up()).toEqual([]);
});

test('replicas of one number go together, and a rebalance leaves them', () => {
  const world = new World().deploy({ vpn: service({ replicas: 3 }), app: sidecar({ replicas: 3 }) }).live(2000);
  const places = (of) =>
    world
      .up(of)
      .map(({ slot, node }) => `${slot} ${node}`)
      .sort();
  expect([world.spread(), world.applied.warnings]).toEqual([{ n1: 2, n2: 2, n3: 2 }, []]);
  world.change('n1', { availability: 'drain' }).live(5000).change('n1', { availability: 'active' });
  world.do(rebalance, undefined).live(10_000);
  expect(places('demo_app')).toEqual(places('demo_vpn'));
});

test('replicas gather on the node of the one that they share a volume with, and the plan says so', () => {
  const mounts = [volume('data')];
  const plan = new World().plan({ php: service({ image: 'php', mounts }), web: service({ mounts, replicas: 3 }) });
  expect(Object.keys(plan.services[1].placed)).toEqual(Object.keys(plan.services[0].placed));
  expect(plan.warnings).toEqual([
    'demo_php and demo_web share the volume data, so all 3 replicas of demo_web go on one node',
  ]);
});

test.for([
  ['constraints', { placement: on('n1') }, { placement: on('n2') }, 2],
  ['max replicas', {}, { replicas: 3, placement: { maxReplicasPerNode: 1 } }, 4],
  ['host ports', { ports: [port(80, { mode: 'host' })] }, { ports: [port(80, { mode: 'host' })] }, 2],
  ['away from', { placement: { awayFrom: ['demo_b'] } }, {}, 2],
  ['distinct hosts', { placement: { distinctHosts: 'stack' } }, {}, 2],
  ['every node', {}, { mode: 'global' }, 4],
])('where they are kept apart (%s), the plan warns and all of them run', ([words, a, b, count]) => {
  const mounts = [volume('data')];
  const world = new World()
    .deploy({ a: service({ image: 'a', mounts, ...a }), b: service({ mounts, ...b }) })
    .live(5000);
  expect(world.applied.warnings).toEqual([
    expect.stringMatching(`share the volume data, and can't be kept on one node: .*${words}`),
  ]);
  expect([world.up().length, world.progress().verdict]).toEqual([count, 'converged']);
});

test('a task that needs a container which it may not join waits, and the deploy ends', () => {
  const world = new World()
    .deploy({ vpn: service({ placement: on('n1') }), app: sidecar({ placement: on('n2') }) })
    .live(5000);
  expect([world.spread(), world.progress().verdict]).toEqual([{ n1: 1 }, 'failed']);
  expect(world.why('demo_app').groups.flatMap(({ objections }) => objections)).toContainEqual({
    filter: 'together',
    message: "doesn't run demo_vpn, whose network it shares",
  });
});

test('members that have written on different nodes are warned of, and can still be updated', () => {
  const stack = (more) => ({
    vpn: service({ image: 'vpn', replicas: 1, mounts: [volume('keys')] }),
    app: service({ mounts: [volume('data')], ...more }),
  });
  const world = new World().deploy(stack({})).live(2000);
  const shared = stack({ mounts: [volume('data'), bind('/srv/x')] });
  shared.vpn.task.container.mounts.push(bind('/srv/x'));
  const before = world.spread();
  expect(world.deploy(shared).applied.warnings).toEqual([expect.stringContaining('and are apart')]);
  expect([world.live(10_000).spread(), world.progress().verdict]).toEqual([before, 'converged']);
});

test('a member that can run nowhere holds no other up, and its reason is its own', () => {
  const mounts = [volume('data')];
  const world = new World().deploy({ a: service({ mounts }), b: service({ mounts, placement: on('n9') }) }).live(2000);
  expect(world.up()).toMatchObject([{ service: 'demo_a' }]);
  expect(world.ls('demo_b').reason).toBe('no suitable node (scheduling constraints not satisfied on 3 nodes)');
});
