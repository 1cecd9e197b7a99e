import { expect, test } from 'vitest';
import { removeNode } from '../../../../manager/core/commands/nodes.ts';
import { rebalance } from '../../../../manager/core/commands/rebalance.ts';
import { removeStack, restartServices } from '../../../../manager/core/commands/stacks.ts';
import { planDrain } from '../../../../manager/core/plan/plan.ts';
import { repin, unpin, usersOf } from '../../../../manager/core/storage/repinning.ts';
import { fullSet } from '../../../../manager/dispatcher/assignments.ts';
import { bind, GiB, on, service, volume, World } from '../../world.ts';

const db = (more = {}) => service({ mounts: [volume('data')], ...more });
const pins = (world) => [...world.state.pins.tables.pin.values()].map((pin) => `${pin.name} ${pin.nodeName}`);
const reason = (world, name = 'demo_db') => world.ls(name).reason;

/** A world in which the service has written on n2, though nothing in its spec names n2. */
function settledOnN2(more = {}) {
  return new World()
    .deploy({ db: db({ ...more, placement: on('n2') }) })
    .live(2000)
    .deploy({ db: db(more) })
    .live(2000);
}

test.for([
  ['a volume', volume('data')],
  [
    'a volume that is a folder of the node',
    volume('data', { driverOptions: { type: 'none', o: 'bind', device: '/d' } }),
  ],
  ['an external volume', volume('data', { external: true })],
  ['a bind', bind('/srv/db')],
])('a slot that wrote to %s waits through a drain, which ends, and comes back', ([, mount]) => {
  const world = settledOnN2({ mounts: [mount] });
  expect(planDrain(world.state, world.nowMs, 'n2').services[0]).toMatchObject({
    pending: 1,
    start: {},
    reason: expect.stringContaining(`${mount.source} is on n2; n2 is drained`),
  });
  world.change('n2', { availability: 'drain' }).live(5000);
  expect(world.up()).toEqual([]);
  expect(world.progress({ node: 'n2' })).toMatchObject({
    verdict: 'converged',
    warnings: [expect.stringContaining(mount.type === 'bind' ? 'berth volume unpin /srv/db' : 'sticky: false')],
  });
  expect(world.why('demo_db').fix).toBe('berth node activate n2');
  expect(world.change('n2', { availability: 'active' }).live(2000).spread()).toEqual({ n2: 1 });
});

test.for([
  ['a tmpfs volume', volume('data', { driverOptions: { type: 'tmpfs', device: 'tmpfs' } })],
  ['an anonymous volume', volume(undefined)],
  ['a volume for each task', volume('data-{{.Task.ID}}')],
  ['a socket', bind('/var/run/docker.sock')],
  ['a device folder', bind('/dev/bus/usb')],
  ['a single file', bind('/etc/app.conf')],
])('%s holds nothing', ([, mount]) => {
  const world = new World();
  for (const name of ['n1', 'n2', 'n3'])
    world.inventory(name, { volumes: name === 'n2' ? ['data'] : [], paths: { '/etc/app.conf': 'other' } });
  world.deploy({ db: db({ mounts: [mount] }) }).live(2000);
  const home = world.home();
  expect(world.change(home, { availability: 'drain' }).live(2000).up()).toHaveLength(1);
  expect([pins(world), world.home() === home]).toEqual([[], false]);
});

test('a host volume pins, unless it has sticky: false', () => {
  const hostVolumes = { media: { path: '/mnt/media' } };
  const world = new World(['n1', 'n2'].map((name) => ({ name, hostVolumes })));
  const mounts = [{ type: 'host-volume', source: 'media', target: '/media' }];
  world.deploy({ db: db({ mounts }) }).live(2000);
  expect(world.change(world.home(), { availability: 'drain' }).live(2000).up()).toEqual([]);
  expect(
    world
      .deploy({ db: db({ mounts, placement: { looseVolumes: ['media'] } }) })
      .live(2000)
      .up(),
  ).toHaveLength(1);
});

test('a lost node is waited for, with the ways out, and keeps its container when it returns', () => {
  const world = settledOnN2();
  const [{ id }] = world.up();
  world.down('n2').live(600_000);
  expect(world.ps().map(({ node }) => node)).not.toContain('n1');
  expect(reason(world)).toMatch(
    /the volume data is on n2; n2 is down; .*berth volume move data NODE.*berth volume rm data --node n2 --forget.*sticky: false/,
  );
  expect(world.why('demo_db').fix).toBe('bring n2 and its agent back');
  expect(world.hello('n2').live(2000).ids()).toEqual([id]);
  expect(fullSet(world.state, world.node('n2').id).tasks).toMatchObject([{ id, irreplaceable: true }]);
});

test('a node that is lost before its first report may have started the container', () => {
  const world = new World().deploy({ db: db() });
  const [{ node }] = world.ps();
  expect(world.down(node).live(10_000).up()).toEqual([]);
});

test('a task that never had a container leaves the slot free', () => {
  const world = new World().deploy({ db: db({ image: 'missing', placement: on('n1') }) }).live(3000);
  expect(
    world
      .deploy({ db: db({ placement: on('n3') }) })
      .live(3000)
      .spread(),
  ).toEqual({ n3: 1 });
  expect(pins(world)).toEqual(['data n3']);
});

test('a failed release does not undo the pin of the one before', () => {
  const world = settledOnN2()
    .deploy({ db: db({ image: 'broken' }) })
    .live(60_000);
  expect(new Set(world.ps(undefined, true).flatMap(({ node }) => node ?? []))).toEqual(new Set(['n2']));
  expect(pins(world)).toEqual(['data n2']);
});

test('a constraint away from the data blocks the update, and the old task serves on', () => {
  const world = settledOnN2();
  expect(world.plan({ db: db({ placement: on('n1') }) }).services[0].reason).toMatch(
    /data is on n2; n2.*node.hostname/,
  );
  world.deploy({ db: db({ placement: on('n1') }) }).live(5000);
  expect([world.spread(), world.progress().verdict]).toEqual([{ n2: 1 }, 'failed']);
});

test('a node that is no longer eligible, or is full, is waited for', () => {
  const world = new World([{ name: 'n1', labels: { db: 'yes' } }, 'n2']);
  const spec = db({ reservations: { memoryBytes: 4 * GiB }, placement: { constraints: ['node.labels.db == yes'] } });
  world
    .deploy({ db: spec })
    .live(2000)
    .change('n2', { setLabels: { db: 'yes' } });
  expect(
    world
      .change('n1', { removeLabels: ['db'] })
      .live(2000)
      .up(),
  ).toEqual([]);
  expect(
    world
      .hello('n1', { memoryBytes: GiB })
      .change('n1', { setLabels: { db: 'yes' } })
      .live(2000)
      .up(),
  ).toEqual([]);
  expect(reason(world)).toContain('n1: needs 4');
  expect(
    world
      .hello('n1', { memoryBytes: 8 * GiB })
      .live(2000)
      .spread(),
  ).toEqual({ n1: 1 });
});

test('rm and a new deploy, and a new name for the service, find the volume', () => {
  const world = settledOnN2().do(removeStack, 'demo').live(2000);
  expect(world.deploy({ db: db() }).live(2000).spread()).toEqual({ n2: 1 });
  world.deploy({ postgres: db() });
  expect(world.ps('demo_postgres')).toMatchObject([{ node: 'n2', desired: 'ready' }]);
  world.live(2000, () => expect(world.up().length).toBeLessThan(2));
  expect(world.up()).toMatchObject([{ service: 'demo_postgres', node: 'n2' }]);
});

test('each replica gets its own node back after scaling down and up, and the lowest is the one that stays', () => {
  const world = new World().deploy({ db: db({ replicas: 3 }) }).live(2000);
  const places = () =>
    world
      .up()
      .map(({ slot, node }) => `${slot} ${node}`)
      .sort();
  const before = places();
  expect(Object.keys(world.spread())).toHaveLength(3);
  const first = before[0].slice(2);
  world.down(first).scale({ demo_db: 1 }).live(2000).hello(first).live(2000);
  expect(places()).toEqual(before.slice(0, 1));
  world.join({ name: 'n4' }).scale({ demo_db: 0 }).live(2000).scale({ demo_db: 3 }).live(2000);
  expect(places()).toEqual(before);
});

test("a job's runs go where the first wrote", () => {
  const world = new World().deploy({ db: db({ mode: 'replicated-job', image: 'done' }) }).live(2000);
  const [{ node }] = world.ps();
  world.change(node, { availability: 'drain' }).do(restartServices, ['demo_db']).live(2000);
  expect(world.ps()).toMatchObject([{ node: null }]);
  expect(world.change(node, { availability: 'active' }).live(2000).ps()).toMatchObject([{ node, state: 'complete' }]);
});

test('a volume for each slot is followed by its expanded name', () => {
  const world = new World().inventory('n3', { volumes: ['data-1', 'data-2'] });
  world.deploy({ db: db({ replicas: 2, mounts: [volume('data-{{.Task.Slot}}')] }) }).live(2000);
  expect(pins(world).sort()).toEqual(['data-1 n3', 'data-2 n3']);
  expect(usersOf(world.state, 'data-2', world.node('n3').id).map(({ slot }) => slot)).toEqual(['2']);
});

test.for([[{ sticky: false }], [{ looseVolumes: ['data'] }]])(
  '%o lifts the pin and recreates no container',
  ([placement]) => {
    const world = settledOnN2();
    const ids = world.ids();
    expect(
      world
        .deploy({ db: db({ placement }) })
        .live(2000)
        .ids(),
    ).toEqual(ids);
    expect(planDrain(world.state, world.nowMs, 'n2').warnings).toEqual([
      'demo_db would leave the volume data on n2 behind',
    ]);
    expect(world.down('n2').live(2000).up()).toHaveLength(1);
    expect(pins(world)).toEqual([]);
  },
);

test('a removed node is waited for until it joins again with the volume, or the volume is given up', () => {
  const world = settledOnN2().change('n2', { availability: 'drain' }).live(2000);
  expect(() => world.do(removeNode, 'n2', false)).toThrow('n2 has the volume data of demo_db');
  world
    .inventory('n1', { volumes: ['data'] })
    .do(removeNode, 'n2', true)
    .live(2000);
  expect(reason(world)).toMatch(/is on n2 \(removed from the cluster\).*joins again/);
  expect(
    world
      .inventory('n1', { volumes: ['data', 'other'] })
      .join({ name: 'n2' })
      .inventory('n2', {})
      .live(2000)
      .up(),
  ).toEqual([]);
  expect(
    world
      .inventory('n2', { volumes: ['data'] })
      .live(2000)
      .spread(),
  ).toEqual({ n2: 1 });

  world.inventory('n1', {}).down('n2').do(removeNode, 'n2', false).live(2000);
  expect(world.up()).toEqual([]);
  world.run((tx) => unpin(tx, 'data'));
  expect(world.live(2000).up()).toHaveLength(1);
});

test('a rebalance leaves pinned tasks alone', () => {
  const world = new World(['n1'])
    .deploy({ db: db({ replicas: 2 }) })
    .live(2000)
    .join({ name: 'n2' });
  expect(world.do(rebalance, undefined).live(5000).spread()).toEqual({ n1: 2 });
  expect(world.applied.warnings).toEqual([expect.stringContaining('writes to data')]);
});

function move(world, name, from, to) {
  const [fromNodeId, toNodeId] = [world.node(from).id, world.node(to).id];
  const { volumeMove, setAside } = world.state.volumes.tables;
  world.run(() => volumeMove.put({ volume: name, fromNodeId, toNodeId, services: [] }));
  world.live(2000);
  return () => {
    world.run((tx) => {
      volumeMove.delete(name);
      setAside.put({ volume: name, nodeId: fromNodeId, what: 'original', sinceMs: 0 });
      repin(tx, name, fromNodeId, toNodeId);
    });
    return world.live(2000);
  };
}

test('a move stops the users of its volume, and a slot with two volumes waits for both', () => {
  const world = settledOnN2({ mounts: [volume('data'), volume('wal')] });
  const finish = move(world, 'data', 'n2', 'n3');
  expect([world.up(), usersOf(world.state, 'data', world.node('n2').id)]).toEqual([[], []]);
  expect(reason(world)).toContain('the volume data is being moved from n2 to n3');
  expect(finish().up()).toEqual([]);
  expect(reason(world)).toContain('the volume data is on n3, and the volume wal is on n2; it needs them on one node');
  expect(move(world, 'wal', 'n2', 'n3')().spread()).toEqual({ n3: 1 });
});

test('a move stops a global reader on its two nodes only, and none returns to the old copy', () => {
  const reader = service({ mode: 'global', mounts: [volume('data', { readOnly: true })] });
  const world = new World().deploy({ db: db({ placement: on('n2') }), reader }).live(2000);
  world.deploy({ db: db(), reader }).live(2000);
  const finish = move(world, 'data', 'n2', 'n3');
  expect(world.spread()).toEqual({ n1: 1 });
  expect(finish().spread()).toEqual({ n1: 1, n3: 2 });
  expect(reason(world, 'demo_reader')).toContain('has the old copy of data');
});
