// A stack's plain services run on one node and move as one.
import { describe, expect, test, vi } from 'vitest';
import { rebalance } from '../../../../../manager/core/commands/rebalance.ts';
import { restartServices } from '../../../../../manager/core/commands/stacks.ts';
import { beginMove, finishMove } from '../../../../../manager/core/commands/volumes/moves.ts';
import { proposeMove } from '../../../../../manager/core/plan/volume-move.ts';
import { Judge } from '../../../../../manager/core/scheduler/judge.ts';
import { fullSet } from '../../../../../manager/dispatcher/assignments.ts';
import { bind, GiB, gpu, on, port, service, volume, World } from '../../../world.ts';

const plain = (count, more = {}) =>
  Object.fromEntries(Array.from({ length: count }, (_, at) => [`s${at + 1}`, service(more)]));
const nodesOf = (world, of = 'demo') => Object.keys(world.spread(of)).sort();
const memory = (gib) => ({ reservations: { memoryBytes: gib * GiB } });
const GPU = { deviceRequests: [{ name: 'gpu', count: 1 }] };
const APART = { own: { together: false } };
const withGpuOnN3 = () => new World(['n1', 'n2', { name: 'n3', devices: [gpu('a')] }]);
const started = (services, world = new World()) => world.deploy(services).live(2000);
const drain = (world, node) => world.change(node, { availability: 'drain' }).live(10_000);

describe('a project', () => {
  test('runs on one node, other stacks take the others, and plan and why say so', () => {
    const world = new World();
    const { notes, warnings } = world.plan(plain(3));
    for (const name of ['demo', 'blog', 'wiki']) world.deploy(plain(3), name).live(1000);
    const [node] = nodesOf(world);
    expect(world.spread()).toEqual({ n1: 3, n2: 3, n3: 3 });
    expect([nodesOf(world), nodesOf(world, 'blog').length]).toEqual([[node], 1]);
    expect([notes, warnings]).toEqual([[expect.stringContaining(`and demo_s3 stay together on ${node}`)], []]);
    expect(world.why('demo_s1').notes).toEqual(notes);
  });

  test.for([
    ['a count', { replicas: 1 }],
    ['a placement', { placement: { maxReplicasPerNode: 1 } }],
    ['update rules', { own: { updateConfig: { order: 'start-first' } } }],
    ['together: false', APART],
  ])('leaves out a service with %s, also after a restart of it', ([, more]) => {
    const world = started({ ...plain(3), other: service(more) });
    expect(nodesOf(world, 'demo_other')).not.toEqual(nodesOf(world, 'demo_s1'));
    world.do(restartServices, ['demo_other']).live(10_000);
    expect(world.why('demo_other').notes).toEqual([]);
  });

  test('takes in all replicas of a service with together: true', () => {
    expect(
      Object.values(started({ ...plain(1), web: service({ replicas: 3, own: { together: true } }) }).spread()),
    ).toEqual([4]);
  });

  test('lets a service that is scaled up spread, and keeps the replica that is with it', () => {
    const world = started(plain(3)).scale({ demo_s1: 3 }).live(2000);
    expect(nodesOf(world, 'demo_s1')).toHaveLength(3);
    expect(nodesOf(world.scale({ demo_s1: 1 }).live(2000))).toHaveLength(1);
  });

  test.for([
    ['a drain', (world, node) => drain(world, node)],
    ['a lost node', (world, node) => world.down(node).live(2000)],
  ])('moves as one after %s', ([, event]) => {
    const world = started(plain(4));
    const [node] = nodesOf(world);
    const others = event(world, node)
      .ps('demo')
      .filter((task) => task.desired === 'running');
    expect([others.length, new Set(others.map((task) => task.node)).size]).toEqual([4, 1]);
    expect(others[0].node).not.toBe(node);
  });

  test('ends on one node if its old one returns in the middle of the move', () => {
    const world = started({ ...plain(2), slow: service({ image: 'slow' }) }).passChecks();
    const [node] = nodesOf(world);
    world.down(node).live(1000).hello(node).live(2000).passChecks().live(2000);
    expect(Object.values(world.spread())).toEqual([3]);
    expect(nodesOf(world)).not.toEqual([node]);
  });

  test('waits for the node of its data, comes back there without a manager, and follows a move of the volume', () => {
    const world = started({ web: service(), db: service({ mounts: [volume('data')] }) });
    const node = world.home();
    expect(fullSet(world.state, world.node(node).id).tasks.map((task) => task.irreplaceable)).toEqual([true, true]);
    expect(drain(world.inventory(node, { volumes: ['data'] }), node).up()).toEqual([]);
    expect(world.ls('demo_web').reason).toContain(`it stays with the rest of demo, and the volume data is on ${node}`);
    expect(world.change(node, { availability: 'active' }).live(2000).spread()).toEqual({ [node]: 2 });

    const to = node === 'n1' ? 'n2' : 'n1';
    world.inventory(to, {});
    const proposal = proposeMove(world.state, world.nowMs, 'data', { to });
    world.run((tx) => beginMove(tx, { ...proposal, id: 'move', actor: 'ann' }));
    world.live(2000).run((tx) => finishMove(tx, 'move', { copiedBytes: 1, warnings: [] }));
    expect(world.live(5000).spread()).toEqual({ [to]: 2 });
  });

  test('waits for the new node of its data, if that is lost too before the rest has started there', () => {
    const world = started({ web: service(), db: service({ mounts: [volume('data')] }) });
    const from = world.home();
    const to = ['n1', 'n2', 'n3'].find((node) => node !== from);
    const proposal = proposeMove(
      world.inventory(from, { volumes: ['data'] }).inventory(to, {}).state,
      world.nowMs,
      'data',
      { to },
    );
    world.run((tx) => beginMove(tx, { ...proposal, id: 'move', actor: 'ann' }));
    world
      .live(2000)
      .silence(from)
      .run((tx) => finishMove(tx, 'move', { copiedBytes: 1, warnings: [] }));
    world.down(from).down(to).live(5000);
    expect(world.ps().filter(({ node }) => node && node !== from && node !== to)).toEqual([]);
    expect(world.hello(to).hello(from).live(10_000).spread()).toEqual({ [to]: 2 });
  });

  test('goes to the node that suits all, and is taken there by a service that is added', () => {
    expect(started({ ...plain(3), ml: service(GPU) }, withGpuOnN3()).spread()).toEqual({ n3: 4 });
    const world = started(plain(3), withGpuOnN3().change('n3', { availability: 'pause' }));
    world.change('n3', { availability: 'active' }).deploy({ ...plain(3), ml: service(GPU) });
    expect(world.live(5000).spread()).toEqual({ n3: 4 });
  });

  test('stays where it is when the service that would take it elsewhere never starts', () => {
    const world = started(plain(3));
    const ids = world.ids('demo_s2');
    world.deploy({ ...plain(3), s1: service({ image: 'missing' }), more: service({ image: 'broken' }) }).live(30_000);
    expect([world.ids('demo_s2'), nodesOf(world).length]).toEqual([ids, 1]);
  });

  test('leaves a node on which one of its services is rejected', () => {
    const world = new World().deploy(plain(3));
    const [{ id, node }] = world.ps('demo_s1');
    world.report(id, { state: 'rejected', reason: 'this node has no such address' }).live(5000);
    expect(Object.values(world.spread())).toEqual([3]);
    expect(nodesOf(world)).not.toEqual([node]);
  });

  test('is split as little as it can be, and plan says where and why', () => {
    const world = new World([
      { name: 'n1', platform: { os: 'linux', arch: 'arm64' } },
      'n2',
      { name: 'n3', devices: [gpu('a')] },
    ]);
    const services = { ...plain(4), ml: service(GPU), zigbee: service({ platform: 'linux/arm64' }) };
    expect(world.plan(services).warnings).toEqual([
      expect.stringMatching(
        /^demo is split: demo_\w+ is on n[13], and the rest on n[13], since no node suits all of it \(.*on n1, demo_ml: .*\)$/,
      ),
    ]);
    expect(Object.values(started(services, world).spread()).sort()).toEqual([1, 5]);
    expect(Object.values(started(plain(6, memory(2))).spread()).sort()).toEqual([2, 4]);
  });

  test('runs without a service that no node can take', () => {
    const world = started({ ...plain(3), ml: service(GPU) });
    expect([Object.values(world.spread()), world.ls('demo_ml').reason]).toEqual([
      [3],
      expect.stringContaining('no matching device'),
    ]);
  });

  test('waits for a paused node with a new service', () => {
    const world = started(plain(2));
    const [node] = nodesOf(world);
    world.change(node, { availability: 'pause' }).deploy(plain(3)).live(2000);
    expect([world.spread(), world.ls('demo_s3').reason]).toEqual([
      { [node]: 2 },
      expect.stringContaining(`${node} is paused`),
    ]);
  });

  test('that is scattered stays so through updates, until a rebalance gathers it', () => {
    const world = started(plain(3, APART));
    const ids = world.ids();
    expect(world.deploy(plain(3)).live(10_000).ids()).toEqual(ids);
    expect(world.progress().warnings).toEqual([expect.stringContaining('"berth rebalance demo" brings it together')]);
    expect(nodesOf(world.deploy(plain(3, { image: 'box:2' })).live(10_000))).toHaveLength(3);
    expect(Object.values(world.do(rebalance, undefined).live(20_000).spread())).toEqual([3]);
  });

  test('is moved whole by a rebalance, unless it has data', () => {
    const world = new World(['n1']).deploy(plain(3)).deploy(plain(3), 'blog');
    world.deploy({ ...plain(2), db: service({ mounts: [volume('data')] }) }, 'shop').live(2000);
    world.join({ name: 'n2' }).join({ name: 'n3' }).do(rebalance, undefined).live(20_000);
    expect(world.spread()).toEqual({ n1: 3, n2: 3, n3: 3 });
    expect([nodesOf(world, 'shop'), nodesOf(world).length]).toEqual([['n1'], 1]);
    expect(world.do(rebalance, undefined).applied.services).toEqual([]);
  });
});

test('a drain stops a task that keeps crashing, and so ends', () => {
  const world = started({ web: service({ image: 'crashing' }) });
  const [{ node }] = world.ps();
  expect(
    drain(world, node)
      .ps()
      .map((task) => task.node === node),
  ).toEqual([false]);
});

test("a service on the host's network is never parted from a loopback port", () => {
  const services = {
    home: service({ networkMode: 'host', placement: on('n2') }),
    redis: service({ replicas: 1, ports: [port(6379, { hostIp: '127.0.0.1' })] }),
  };
  expect(started(services).spread()).toEqual({ n2: 2 });
});

test("a service stays with another stack's container whose network it shares", () => {
  const world = new World().deploy({ vpn: service({ settings: { containerName: 'gluetun' } }) }, 'dl').live(1000);
  world.deploy({ tor: service({ networkMode: 'container:gluetun' }), side: service() }).live(2000);
  const [node] = nodesOf(world, 'dl');
  expect(world.spread()).toEqual({ [node]: 3 });
  expect(world.do(rebalance, undefined).applied.services).toEqual([]);
  expect(Object.values(drain(world, node).spread())).toEqual([3]);
});

describe("a Traefik that reads Docker's socket", () => {
  const traefik = (source = '/var/run/docker.sock', more = {}) => ({
    traefik: service({ image: 'traefik:v3', mounts: [bind(source, { target: '/var/run/docker.sock' })], ...more }),
  });
  const app = (more = {}) => ({ web: service({ labels: { 'traefik.enable': 'true' }, ...more }), db: service() });

  test('has labelled services and their projects on its node, and plan says how to set them free', () => {
    const world = new World().deploy(traefik(), 'proxy').live(1000);
    expect(world.plan(app()).warnings).toEqual([
      expect.stringMatching(
        /demo_web is kept there; to set them free, mount \/run\/berth\/swarm.sock:\/var\/run\/docker.sock in proxy_traefik/,
      ),
    ]);
    world
      .deploy(app({ replicas: 2 }))
      .deploy(app(), 'blog')
      .live(2000);
    const [node] = nodesOf(world, 'proxy');
    expect(world.spread()).toEqual({ [node]: 6 });
    expect(Object.values(drain(world, node).spread())).toEqual([6]);
    world.deploy({ web: service({ labels: { 'traefik.enable': 'false' } }) }, 'other').live(1000);
    expect(nodesOf(world, 'other')).not.toEqual(nodesOf(world, 'proxy'));
  });

  test('goes to the labelled services that were there first, and a rebalance brings the rest', () => {
    const world = new World(['n1']).deploy(app(), 'blog').live(1000).join({ name: 'n2' });
    world.deploy(traefik('/var/run/docker.sock', { placement: on('n2') }), 'proxy').live(10_000);
    expect(world.progress({ stack: 'proxy' }).warnings).toContainEqual(
      expect.stringContaining("doesn't route to blog_web"),
    );
    expect(nodesOf(world.do(rebalance, ['blog']).live(20_000), 'blog')).toEqual(['n2']);

    const later = new World().deploy(app()).live(1000).deploy(traefik(), 'proxy').live(1000);
    expect(Object.values(later.spread())).toEqual([3]);
  });

  test.for(['n1', 'n2', 'n3'])("prefers the node with Berth's socket: %s", (node) => {
    const world = new World().hello(node, { swarmSocket: true });
    expect(world.deploy(traefik(), 'proxy').live(1000).spread()).toEqual({ [node]: 1 });
  });

  test.for([
    ['a drain', (world, node) => drain(world, node).change(node, { availability: 'active' })],
    ['an outage', (world, node) => world.down(node).live(10_000).hello(node)],
  ])('is still with a labelled project that has data after %s', ([, event]) => {
    const world = new World()
      .deploy(traefik(), 'proxy')
      .deploy({ ...app(), db: service({ mounts: [volume('data')] }) });
    const [node] = nodesOf(world.live(2000));
    expect(event(world, node).live(5000).spread()).toEqual({ [node]: 3 });
  });

  test('is brought to a labelled service with data by a rebalance', () => {
    const world = new World(['n1']).deploy(traefik(), 'proxy').live(1000).join({ name: 'n2' });
    world
      .inventory('n2', { volumes: ['data'] })
      .deploy(app({ mounts: [volume('data')] }))
      .live(2000);
    expect(world.do(rebalance, undefined).live(20_000).spread()).toEqual({ n2: 3 });
  });

  test('parts a labelled service from a database that has its data elsewhere', () => {
    const world = new World().inventory('n1', { volumes: ['data'] });
    world.deploy(traefik('/var/run/docker.sock', { placement: on('n2') }), 'proxy');
    world.deploy({ ...app(), db: service({ mounts: [volume('data')] }) }).live(2000);
    expect([nodesOf(world, 'demo_web'), nodesOf(world, 'demo_db')]).toEqual([['n2'], ['n1']]);
  });
});

test.for([
  ['plain services that fit', {}],
  ['plain services that fit on no one node', memory(0.06)],
  ['plain services that fit nowhere', memory(9)],
  ['services with a shared volume that fit', { mounts: [volume('data')] }],
  ['services with a shared volume that fit no node', { mounts: [volume('data')], ...memory(0.06) }],
])('a plan of %s asks the filters in proportion to their number', ([, more]) => {
  const questionsFor = (count) => {
    const services = Object.entries(plain(count, more)).map(([name, each], at) => [
      name,
      service({
        ...each.task.container,
        image: `box-${at}:1`,
        ...(more.reservations && memory((more.reservations.memoryBytes / GiB) * (300 / count))),
      }),
    ]);
    const spies = [
      'firstFailingFilter',
      'allObjections',
      'firstObjectionMessage',
      'firstObjectingFilter',
      'verdictOfKinds',
      'passesFilters',
    ].map((name) => vi.spyOn(Judge.prototype, name));
    new World().plan(Object.fromEntries(services));
    const calls = spies.reduce((sum, spy) => sum + spy.mock.calls.length, 0);
    vi.restoreAllMocks();
    return calls;
  };
  expect(questionsFor(300) / questionsFor(100)).toBeLessThan(3.5);
});
