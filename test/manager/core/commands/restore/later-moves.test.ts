import { expect, test } from 'vitest';
import { followLaterMoves } from '../../../../../manager/core/commands/restore/later-moves.ts';
import { beginMove, finishMove } from '../../../../../manager/core/commands/volumes/moves.ts';
import { useOriginal } from '../../../../../manager/core/commands/volumes/originals.ts';
import { recordVolumes } from '../../../../../manager/core/storage/inventory.ts';
import { allLocations } from '../../../../../manager/core/storage/locations.ts';
import { pendingMarks } from '../../../../../manager/core/storage/marks.ts';
import { removeVolume } from '../../../../../manager/workers/volumes/operations.ts';
import { describeMoved } from '../../../../../shared/api/restore-text.ts';
import { service, World } from '../../../world.ts';

const DB = { db: service({ mounts: [{ type: 'volume', source: 'a', target: '/a' }] }) };
const a = (more = {}) => ({ name: 'a', driver: 'local', isLocal: true, ...more });
const marked = (role, peer, order = 1) => a({ mark: { role, peer, atMs: 4e12 + order } });
const copy = (more = {}) => a({ copyId: 'move', ...more });

/** `db` runs on n1, as the backup has it, or is at one of the steps of a move to n2. */
function backupTaken(when: 'before' | 'during' | 'after') {
  const world = new World(['n1', 'n2', 'n3']);
  const id = (name) => world.node(name).id;
  for (const name of ['n1', 'n2', 'n3']) world.run((tx) => recordVolumes(tx, id(name), name === 'n1' ? [a()] : []));
  world.deploy(DB);
  world.settle();
  const move = { id: 'move', volumes: ['a'], fromNodeId: id('n1'), toNodeId: id('n2'), actor: 'ann', services: [] };
  if (when !== 'before') world.run((tx) => beginMove(tx, move));
  world.settle();
  if (when === 'after') world.run((tx) => finishMove(tx, 'move', { copiedBytes: 1, warnings: [] }));
  world.settle();
  const places = () => {
    world.settle();
    return allLocations(world.state).map(({ node, state, usedBy }) => [node, state, ...usedBy].join(' '));
  };
  const confirm = (found) => {
    const surveys = new Map(Object.entries(found).map(([name, volumes]) => [id(name), { volumes, taskIds: [] }]));
    let moved = [];
    world.run((tx) => {
      moved = followLaterMoves(tx, surveys);
    });
    return moved;
  };
  return { world, id, places, confirm };
}

const ON_N2 = ['n1 original', 'n2 present demo_db'];

test.each([
  ['before', 'both ends remember it', { n1: [marked('original', 'n2')], n2: [marked('live', 'n1')] }, ON_N2],
  ['during', 'both ends remember it', { n1: [marked('original', 'n2')], n2: [marked('live', 'n1')] }, ON_N2],
  ['before', 'its source is away', { n2: [marked('live', 'n1')] }, ON_N2],
  ['before', 'its target is away', { n1: [marked('original', 'n2')] }, ['n1 original', 'n2 missing demo_db']],
  ['before', 'the original was removed', { n1: [], n2: [marked('live', 'n1')] }, ['n2 present demo_db']],
  [
    'before',
    'another followed it',
    { n1: [marked('original', 'n2')], n2: [marked('original', 'n3', 2)], n3: [marked('live', 'n2', 2)] },
    ['n1 original', 'n2 original', 'n3 present demo_db'],
  ],
  ['before', 'it left no marks, and its copy is in use', { n1: [a()], n2: [copy({ isInUse: true })] }, ON_N2],
  ['during', 'it left no marks, and its copy is in use', { n1: [a()], n2: [copy({ isInUse: true })] }, ON_N2],
  [
    'after',
    '--use-original undid it',
    { n1: [marked('live', 'n2')], n2: [marked('superseded', 'n1')] },
    ['n1 present demo_db', 'n2 superseded'],
  ],
  [
    'after',
    '--use-original undid it, with no marks',
    { n1: [a({ isInUse: true })], n2: [copy()] },
    ['n1 present demo_db', 'n2 superseded'],
  ],
] as const)('a backup from %s a move follows the live copy where %s', (when, _how, found, expected) => {
  const { confirm, places } = backupTaken(when);
  expect(confirm(found)).toContainEqual(expect.objectContaining({ volume: 'a', isFollowed: true }));
  expect(places()).toEqual(expected);
});

test.each([
  ['before', 'n1', ['n1 present demo_db', 'n2 superseded']],
  ['before', 'n2', ['n1 superseded', 'n2 present demo_db']],
  ['during', 'n2', ['n1 superseded', 'n2 present demo_db']],
] as const)(
  'with a backup from %s a move and nothing to go by, the service waits, and %s can be chosen',
  (when, to, then) => {
    const { world, confirm, places } = backupTaken(when);
    expect(confirm({ n1: [a()], n2: [copy()] })).toEqual([
      { volume: 'a', newer: null, others: ['n1', 'n2'], isFollowed: false },
    ]);
    expect(places()).toEqual(['n1 original', 'n2 superseded']);
    world.run((tx) => useOriginal(tx, 'a', { to }, 'ann'));
    expect(places()).toEqual(then);
  },
);

test('a move that never finished is given up, and its half copy is left to be discarded', () => {
  const { confirm, places } = backupTaken('during');
  const half = copy({ mark: { role: 'unfinished', copyId: 'move', clusterId: 'c' } });
  expect(confirm({ n1: [a()], n2: [half] })).toEqual([]);
  expect(places()).toEqual(['n1 present demo_db', 'n2 copy']);
});

test('a move that the backup already has is not reported, and a mark that a node has lost is sent again', () => {
  const { world, id, confirm, places } = backupTaken('after');
  const marks = () => ['n1', 'n2'].map((name) => pendingMarks(world.state, id(name))[0]?.mark);
  const [original, live] = marks();
  expect([original, live]).toMatchObject([{ role: 'original' }, { role: 'live' }]);
  world.run(({ state }) => {
    const { volumeMark } = state.volumes.tables;
    for (const record of [...volumeMark.values()]) volumeMark.put({ ...record, isPending: false });
  });
  expect(confirm({ n1: [a()], n2: [copy({ mark: live })] })).toEqual([]);
  expect([places(), marks()]).toEqual([ON_N2, [original, undefined]]);
});

test("a new cluster does not take a move's original for the data", () => {
  const world = new World(['n1', 'n2']);
  world.run((tx) => recordVolumes(tx, world.node('n1').id, [marked('original', 'n2')]));
  world.run((tx) => recordVolumes(tx, world.node('n2').id, [marked('live', 'n1')]));
  world.deploy(DB);
  world.settle();
  expect(allLocations(world.state).map(({ node, state, usedBy }) => [node, state, ...usedBy].join(' '))).toEqual(ON_N2);
});

function withStandby(isLeased, down = []) {
  const taken = backupTaken('before');
  const { world, id } = taken;
  for (const name of down) world.down(name);
  const standby = { service: 'demo_db', services: ['demo_db'], stagingId: 's', leaseId: 'l', isLeased, sinceMs: 0 };
  world.state.volumes.tables.standby.put({ ...standby, liveNodeId: id('n1'), nodeId: id('n2') });
  const confirm = (heard, taskIds = []) => {
    const surveys = new Map(heard.map((name) => [id(name), { volumes: name === 'n1' ? [a()] : [], taskIds }]));
    let moved = [];
    world.run((tx) => {
      moved = followLaterMoves(tx, surveys);
    });
    return moved;
  };
  return { ...taken, confirm, taskIds: world.state.tasksOf('demo_db').map((task) => task.id) };
}

test("a service waits for the user's choice while its standby, which may have taken over, has not answered", () => {
  const { world, confirm, places, taskIds } = withStandby(true);
  expect(confirm(['n1', 'n3'], taskIds).map(describeMoved)).toEqual([
    'a: its standby on n2 has not answered, and may have taken over since. Its services wait until n2 is back with a newer copy, or until "berth volume move a n1 --use-original" chooses the copy on n1',
  ]);
  expect(places()).toEqual(['n1 original']);
  world.run((tx) => useOriginal(tx, 'a', { to: 'n1', useOriginal: true }, 'ann'));
  expect(places()).toEqual(['n1 present demo_db']);
});

test('a service goes on if its standby has answered, or if it needs no lease and its node still has it', () => {
  expect(withStandby(true).confirm(['n1', 'n2'])).toEqual([]);
  const { confirm, taskIds } = withStandby(false);
  expect(confirm(['n1'], taskIds)).toEqual([]);
  expect(withStandby(false).confirm(['n1'])).toMatchObject([{ unheardStandby: 'n2' }]);
});

test("a service on a folder waits if its standby's agent is too old to say whether it took over", () => {
  const confirm = (folders) => {
    const world = new World(['n1', 'n2']);
    const [n1, n2] = ['n1', 'n2'].map((name) => world.node(name).id);
    const pin = { service: 'demo_db', slot: '1', kind: 'path', name: '/srv/db', target: '/a' };
    world.state.pins.tables.pin.put({ ...pin, nodeId: n1, nodeName: 'n1' });
    const standby = { service: 'demo_db', services: ['demo_db'], stagingId: 's', leaseId: 'l', sinceMs: 0 };
    world.state.volumes.tables.standby.put({ ...standby, isLeased: true, liveNodeId: n1, nodeId: n2 });
    const surveys = new Map([n1, n2].map((id) => [id, { volumes: [], taskIds: [], folders }]));
    let moved = [];
    world.run((tx) => {
      moved = followLaterMoves(tx, surveys);
    });
    return [moved.map(describeMoved), world.state.volumes.setAsideByNode.of(n1).has('/srv/db')];
  };
  expect(confirm([])).toEqual([[], false]);
  expect(confirm(undefined)).toEqual([[expect.stringContaining('the agent there is too old to say')], true]);
});

test('a standby that had taken over is used once it is back, and `why` says to bring it back', () => {
  const { world, id, confirm, places } = withStandby(true, ['n2']);
  confirm(['n1', 'n3']);
  world.settle();
  expect(JSON.stringify(world.why('demo_db'))).toContain('bring n2 back, and its copy of a is used if it is newer; or');
  world.hello('n2');
  expect(JSON.stringify(world.why('demo_db'))).toContain('n2 has shown no newer copy, so');

  const replaced = { ...marked('superseded'), name: 'a-superseded-1' };
  const surveys = new Map([
    [id('n1'), { volumes: [a()], taskIds: [] }],
    [id('n2'), { volumes: [marked('live', 'n1'), replaced], taskIds: [] }],
  ]);
  let moved = [];
  world.run((tx) => {
    moved = followLaterMoves(tx, surveys);
  });
  expect(moved.map(describeMoved)).toEqual(['a: the newer copy on n2 is used, and the older one on n1 is kept']);
  expect(places()).toEqual([...ON_N2, 'n2 superseded']);
});

test('the copy that a service waits for is not removed as if it were left from a move', async () => {
  const { world, confirm } = withStandby(true);
  confirm(['n1', 'n3']);
  world.settle();
  const parts = { loop: { read: async (view) => view(world.state) }, inventory: { survey: async () => undefined } };
  await expect(removeVolume(parts, { name: 'a', node: 'n1' }, 'ann')).rejects.toThrow(
    'this may be the newest copy of a, and demo_db waits for it',
  );
});
