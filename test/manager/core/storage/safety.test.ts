import { expect, test } from 'vitest';
import { rebalance } from '../../../../manager/core/commands/rebalance.ts';
import { removeStack, restartServices } from '../../../../manager/core/commands/stacks.ts';
import { beginMove, finishMove, supersede } from '../../../../manager/core/commands/volumes/moves.ts';
import { useOriginal } from '../../../../manager/core/commands/volumes/originals.ts';
import { planDrain, planRebalance } from '../../../../manager/core/plan/plan.ts';
import { proposeMove } from '../../../../manager/core/plan/volume-move.ts';
import { recordPaths, recordVolumes, updateInventory } from '../../../../manager/core/storage/inventory.ts';
import { allLocations } from '../../../../manager/core/storage/locations.ts';
import { unpin, unpinOnRequest } from '../../../../manager/core/storage/repinning.ts';
import { fullSet } from '../../../../manager/dispatcher/assignments.ts';
import { HELD_FOR_DATA } from '../../../../shared/model/storage.ts';
import { bind, on, service, volume, World } from '../../world.ts';

const NODES = ['n1', 'n2', 'n3'];
const KINDS = [
  ['a volume', volume('data')],
  ['a folder', bind('/srv/db')],
];
const db = (mount, more = {}) => ({ db: service({ mounts: [mount], ...more }) });

/** Each node has the volumes and the folder `full`, `empty`, or not at all. */
function see(world, found, names = ['data']) {
  for (const node of NODES) {
    const [{ id }, how] = [world.node(node), found[node]];
    const volumes = names.map((name) => ({ name, driver: 'local', isLocal: true, isEmpty: how === 'empty' }));
    world.run((tx) => {
      recordVolumes(tx, id, how ? volumes : []);
      recordPaths(tx, id, new Map([['/srv/db', { state: how === 'full' ? 'directory' : (how ?? 'missing') }]]), [
        '/srv/db',
      ]);
    });
  }
  return world;
}

const worldWith = (found, names = undefined) => see(new World(), found, names);
const assigned = (world) => fullSet(world.state, world.node(world.home()).id).tasks.at(-1);

test.for(KINDS)('%s with something in it wins over empty ones', ([, mount]) => {
  for (const full of NODES) {
    const world = worldWith({ n1: 'empty', n2: 'empty', n3: 'empty', [full]: 'full' }).deploy(db(mount));
    expect([world.applied.warnings, world.live(2000).home()]).toEqual([[], full]);
  }
});

test.for(KINDS)(
  '%s with data on several nodes keeps its one writer waiting until a constraint chooses',
  ([, mount]) => {
    const world = worldWith({ n1: 'full', n2: 'full', n3: 'full' });
    const reader = service({ mounts: [{ ...mount, readOnly: true }] });
    world.deploy({ app: reader, ...db(mount) }).live(5000);
    expect(world.applied.warnings).toEqual([expect.stringContaining('is on 3 nodes')]);
    expect([world.up(), world.progress().verdict]).toEqual([[], 'failed']);
    expect(world.ls('demo_db').reason).toContain("can't tell which has the data; a node.hostname constraint chooses");
    world.deploy({ app: reader, ...db(mount, { placement: on('n3') }) }).live(5000);
    expect([world.applied.warnings, world.spread()]).toEqual([[], { n3: 2 }]);
    expect(world.deploy(db(mount)).do(restartServices, ['demo_db']).live(15_000).home()).toBe('n3');
  },
);

test.for(KINDS)('after a wrong pick of %s, the advice overwrites nothing, and unpin leads to the data', ([, mount]) => {
  const world = worldWith({ n1: 'empty' }).deploy(db(mount)).live(2000);
  const unpinIt = `"berth volume unpin ${mount.source} --node n1"`;
  expect(see(world, { n1: 'empty', n3: 'full' }).plan(db(mount)).warnings).toEqual([expect.stringContaining(unpinIt)]);
  see(world, { n1: 'full', n3: 'full' }).deploy(db(mount, { placement: on('n3') }));
  expect(world.live(5000).why('demo_db').summary).toContain(`there is another on n3, and ${unpinIt} lets it use that`);
  expect(world.why('demo_db').summary).not.toMatch(/volume rm|copy it there/);
  expect(() => world.do(unpinOnRequest, { name: mount.source, node: 'n2' })).toThrow('only on n1');
  expect(world.do(unpinOnRequest, { name: mount.source }).live(15_000).spread()).toEqual({ n3: 1 });
});

test.for(KINDS)('%s that has vanished is warned of, and its agent is told what not to make anew', ([, mount]) => {
  const world = worldWith({ n2: 'full' }).deploy(db(mount)).live(2000);
  const { pinned } = assigned(world);
  expect(pinned).toEqual([{ target: mount.target, name: mount.source, pin: expect.any(String) }]);
  expect(assigned(world.do(restartServices, ['demo_db']).live(15_000)).pinned).toEqual(pinned);
  expect(see(world, {}).plan(db(mount)).warnings).toEqual([expect.stringContaining('on n2, which is no longer there')]);
  world.report(assigned(world).id, { state: 'running', reason: `${HELD_FOR_DATA}: it is gone` });
  expect(world.progress().verdict).toBe('failed');
  expect(assigned(world.do(unpinOnRequest, { name: mount.source }).live(5000)).pinned[0].pin).not.toBe(pinned[0].pin);
});

test('a folder that is said to be shared keeps to one writer', () => {
  const nas = db(bind('/srv/db'), { placement: { sticky: false } });
  const world = worldWith({ n1: 'full', n2: 'full', n3: 'full' }).deploy(nas).live(2000);
  expect(world.applied.warnings).toEqual([
    expect.stringMatching(/other nodes reach too.*stop-first and on_disconnect: wait/),
  ]);
  world.change(world.home(), { availability: 'drain' }).live(2000, () => expect(world.up().length).toBeLessThan(2));
  expect(world.down(world.home()).live(60_000).ps()).toHaveLength(1);
  expect(world.ls('demo_db').reason).toContain('may still be writing to /srv/db');
});

function withImageVolume(more = {}, status = {}) {
  const world = new World(['n1'])
    .deploy({ db: service(more) })
    .live(2000)
    .join({ name: 'n2' });
  for (const { id } of world.up())
    world.report(id, { state: 'running', up: true, containerId: `c-${id}`, anonymous: ['/pg'], ...status });
  return world;
}

test("an image's own volume of one of several replicas is warned of before a move, and during one", () => {
  const world = withImageVolume({ replicas: 2 });
  const loss = 'its anonymous volume at /pg on n1 behind';
  expect(planDrain(world.state, world.nowMs, 'n1').warnings).toEqual([`demo_db would leave ${loss}`]);
  expect(planRebalance(world.state, world.nowMs, undefined).warnings).toEqual([`demo_db would leave ${loss}`]);
  expect(world.do(rebalance, undefined).progress().warnings).toEqual([`demo_db leaves ${loss}`]);
});

test("an image's own volume keeps a crashing task on its node, and has one writer under start-first", () => {
  const crashing = withImageVolume({}, { up: false, crashes: 9 });
  expect(crashing.live(5000).ps()).toMatchObject([{ node: 'n1' }]);
  const own = { updateConfig: { order: 'start-first' } };
  const world = withImageVolume({ own }).deploy({ db: service({ own, image: 'box:2' }) });
  expect(world.live(15_000, () => expect(world.up().length).toBeLessThan(2)).spread()).toEqual({ n1: 1 });
});

test('a service keeps its lineage through an update, and has another after rm', () => {
  const world = new World().deploy({ db: service() }).live(2000);
  const { lineage } = assigned(world);
  expect(assigned(world.deploy({ db: service({ image: 'box:2' }) }).live(15_000)).lineage).toBe(lineage);
  expect(assigned(world.do(removeStack, 'demo').deploy({ db: service() }).live(5000)).lineage).not.toBe(lineage);
});

function movedToDeadNode() {
  const world = worldWith({ n3: 'full' }, ['data', 'wal']);
  world.deploy({ db: service({ mounts: [volume('data'), volume('wal')] }) }).live(2000);
  const proposal = proposeMove(world.state, world.nowMs, 'data', { to: 'n1' });
  world.run((tx) => beginMove(tx, { ...proposal, id: 'move', actor: 'ann' }));
  world.settle().run((tx) => finishMove(tx, 'move', { copiedBytes: 1, warnings: [] }));
  return world.live(2000).down('n1').live(5000);
}

const placesOf = (world) => allLocations(world.state).map(({ name, node, state }) => `${name} ${node} ${state}`);

test("when a move's target dies, the originals are offered, and its copies are set aside when it returns", () => {
  const world = movedToDeadNode();
  const offer = '"berth volume move data n3 --use-original"';
  expect(world.ls('demo_db').reason).toContain(offer);
  expect(() => proposeMove(world.state, world.nowMs, 'data', { to: 'n3' })).toThrow(offer);
  expect(() => world.do(useOriginal, 'data', { to: 'n2' })).toThrow('n2 has no original of data');
  expect(world.do(useOriginal, 'data', { to: 'n3' }).live(5000).ps()).toContainEqual(
    expect.objectContaining({ node: 'n3', up: true }),
  );
  see(world.hello('n1'), { n1: 'full', n3: 'full' }, ['data', 'wal']).live(5000);
  expect(placesOf(world)).toEqual(['data n1 superseded', 'data n3 present', 'wal n1 superseded', 'wal n3 present']);
  expect(world.change('n3', { availability: 'drain' }).live(5000).up()).toEqual([]);
});

test('the original can still be had after the volume was given up and its service started empty', () => {
  const world = movedToDeadNode();
  for (const name of ['data', 'wal']) {
    world.run((tx) => {
      unpin(tx, name, world.node('n1').id);
      supersede(tx, world.node('n1').id, name);
    });
  }
  expect(world.live(5000).ps()).toContainEqual(expect.objectContaining({ node: 'n2', up: true }));
  world.run((tx) => updateInventory(tx, world.node('n2').id, 'data', { name: 'data', driver: 'local', isLocal: true }));
  expect(world.do(useOriginal, 'data', { to: 'n3' }).live(5000).ps()).toContainEqual(
    expect.objectContaining({ node: 'n3', up: true }),
  );
  expect(placesOf(world).slice(0, 3)).toEqual(['data n1 superseded', 'data n2 superseded', 'data n3 present']);
});

test('a plan says that an external volume is on no node, and how to make it', () => {
  expect(worldWith({}).plan(db(volume('data', { external: true }), { placement: on('n2') })).services).toMatchObject([
    { pending: 1, start: {}, reason: expect.stringContaining('on no node; "berth volume create data --node n2"') },
  ]);
});
