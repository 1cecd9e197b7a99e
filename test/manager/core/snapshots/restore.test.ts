import { expect, test } from 'vitest';
import { removeNode } from '../../../../manager/core/commands/nodes.ts';
import { checkStillThere, planRestore } from '../../../../manager/core/snapshots/restore.ts';
import { repin } from '../../../../manager/core/storage/repinning.ts';
import { on, service, volume, World } from '../../world.ts';
import { listed, part, setsOf } from './support.ts';

const db = (mounts = [volume('data')], more = {}) => service({ mounts, ...more });
const SAVED = setsOf(listed('aa', [part('data')], { atMs: 1000 }), listed('bb', [part('data')], { atMs: 2000 }));

/** The services run on n1, and n2 and n3 join later. */
function running(services = { db: db() }) {
  return new World(['n1']).forceDeploy(services).settle().join({ name: 'n2' }).join({ name: 'n3' });
}

const plan = (world, request = {}, sets = SAVED) =>
  planRestore(world.state, world.nowMs, sets, { of: 'demo_db', ...request });

test('an ordinary restore takes the newest snapshot, stays on its node, and risks nothing', () => {
  const world = running();
  expect(plan(world)).toMatchObject({
    sets: [{ id: 'bb' }],
    restores: [{ to: { name: 'n1' }, volumes: ['data'], services: ['demo_db'], pins: [], isSourceLost: false }],
    risks: [],
    warnings: [],
  });
  expect(plan(world, { atMs: 1500, node: 'n3' })).toMatchObject({
    sets: [{ id: 'aa' }],
    restores: [{ to: { name: 'n3' } }],
    risks: [],
  });
  expect(() => plan(world, { id: 'cc' })).toThrow('there is no snapshot cc of demo_db');
  expect(() => plan(new World())).toThrow('demo_db has snapshots, but is not deployed');
});

test("a node that doesn't answer is a risk until it is removed, and its successor by name comes first", () => {
  const world = running().down('n1');
  expect(plan(world)).toMatchObject({
    restores: [{ to: { name: 'n2' }, isSourceLost: true }],
    risks: [expect.stringContaining('n1 is not answering')],
  });
  const lost = world.node('n1').id;
  world.do(removeNode, 'n1', true).run(({ state }) => state.removedNodes.delete([...state.removedNodes.keys()][0]));
  world.join({ name: 'n1' });
  expect(plan(world)).toMatchObject({ restores: [{ to: world.node('n1'), fromNodeId: lost }], risks: [] });
});

test('data that another service shares is a risk, unless the whole stack is named', () => {
  const world = running({ db: db(), worker: db([volume('data')], { image: 'box:2' }) });
  const sets = setsOf(listed('aa', [part('data', ['demo_db', 'demo_worker'])]));
  expect(plan(world, {}, sets).risks).toEqual([expect.stringContaining('demo_worker')]);
  expect(plan(world, { of: 'demo' }, sets)).toMatchObject({
    risks: [],
    restores: [{ parts: [{ source: { name: 'data' } }] }],
  });
});

test("in a new cluster a part goes by its mount's target, and an anonymous volume gets a pin", () => {
  const world = running({ db: db([volume('renamed', { target: '/data' })]) });
  const anonymous = 'a'.repeat(64);
  const parts = [part('data'), part(anonymous, ['demo_db'], { target: '/var' }), part('dropped')];
  const { restores, warnings } = plan(world, {}, setsOf(listed('aa', parts, { cluster: 'old' })));
  expect(restores).toMatchObject([
    { volumes: [anonymous, 'renamed'], pins: [{ name: anonymous, target: '/var', isAnonymous: true }] },
  ]);
  expect(warnings).toEqual([
    expect.stringContaining('dropped is not restored'),
    expect.stringContaining('another cluster'),
  ]);
});

test("this cluster's snapshots come before another's newer ones", () => {
  const sets = [...SAVED, ...setsOf(listed('cc', [part('data')], { cluster: 'other', atMs: 3000 }))];
  expect(plan(running(), {}, sets).sets).toMatchObject([{ id: 'bb' }]);
});

test('a node is refused if the service could not run there, or would lack its other data', () => {
  expect(() => plan(running({ db: db(undefined, { placement: on('n1') }) }), { node: 'n2' })).toThrow(
    'could not run on n2',
  );
  const world = running({ db: db([volume('data'), volume('later')]) });
  expect(() => plan(world, { node: 'n2' })).toThrow('later on n1 is not in the snapshot');
  expect(plan(world.down('n1')).warnings).toEqual([expect.stringContaining('berth volume unpin later --node n1')]);
});

test("replicas and a global service's tasks each get their own data back, on their own node", () => {
  const replicas = db(undefined, { replicas: 2, placement: { maxReplicasPerNode: 1 } });
  const world = new World().deploy({ db: replicas, agent: db([volume('spool')], { mode: 'global' }) }).settle();
  const sets = setsOf(
    ...['1', '2'].map((slot) => listed('aa', [part('data', ['demo_db'], { slot })], { number: slot })),
    ...['n1', 'n3'].map((slot, at) => listed('aa', [part('spool', ['demo_agent'], { slot })], { number: 3 + at })),
  );
  const nodesOf = (request) => plan(world, request, sets).restores.map(({ to }) => to.name);
  expect(nodesOf({})).toEqual(world.up('demo_db').map(({ node }) => node));
  expect(() => nodesOf({ node: world.home() })).toThrow();
  expect([nodesOf({ of: 'demo_agent' }), nodesOf({ of: 'demo_agent', node: 'n3' })]).toEqual([['n1', 'n3'], ['n3']]);
});

test('a restore is given up if the data has moved while the snapshot was read', () => {
  const world = running();
  const [restore] = plan(world).restores;
  checkStillThere(world.state, restore);
  world.run((tx) => repin(tx, 'data', world.node('n1').id, world.node('n2').id));
  expect(() => checkStillThere(world.state, restore)).toThrow('was moved or replaced');
});
