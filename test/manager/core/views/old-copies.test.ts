// What `why` advises when a folder is out of reach, and moves have left copies of it behind.
import { expect, test } from 'vitest';
import { beginMove, finishMove } from '../../../../manager/core/commands/volumes/moves.ts';
import { useOriginal } from '../../../../manager/core/commands/volumes/originals.ts';
import { recordPaths, recordVolumes } from '../../../../manager/core/storage/inventory.ts';
import { followFolderMarks, markOf, noteMarkSent, pendingMarks } from '../../../../manager/core/storage/marks.ts';
import { unpinOnRequest } from '../../../../manager/core/storage/repinning.ts';
import { fullSet } from '../../../../manager/dispatcher/assignments.ts';
import { HELD_FOR_DATA, WAITS_FOR_LOST_DATA } from '../../../../shared/model/storage.ts';
import { bind, service, volume, World } from '../../world.ts';

const PATH = '/srv/pg';
const FILES = { state: 'directory', storage: { backing: 'disk' } };
const backTo = (node) => `"berth volume move ${PATH} ${node} --use-original"`;

/** The folder has gone from n1 to n2, and on to n3. */
function movedTwice() {
  const world = new World();
  const see = (name, found) =>
    world.run((tx) => recordPaths(tx, world.node(name).id, new Map([[PATH, found]]), [PATH]));
  for (const name of ['n1', 'n2', 'n3']) world.inventory(name, {});
  see('n1', FILES);
  world.deploy({ db: service({ mounts: [bind(PATH)] }) }).live(2000);
  for (const [from, to] of [
    ['n1', 'n2'],
    ['n2', 'n3'],
  ]) {
    const staged = { kind: 'move', stagingId: 's', step: 'stopping', sources: [{ name: PATH, bytes: 1 }] };
    const route = { fromNodeId: world.node(from).id, toNodeId: world.node(to).id };
    world.run((tx) =>
      beginMove(tx, { id: to, actor: 'ann', volumes: [PATH], services: ['demo_db'], ...route, staged }),
    );
    world.settle();
    world.run((tx) => finishMove(tx, to, { copiedBytes: 1, warnings: [] }));
    world.live(2000);
  }
  expect(world.home()).toBe('n3');
  return { world, see };
}

test('a task whose folder is gone is pointed to the latest original', () => {
  const { world } = movedTwice();
  const reason = `${HELD_FOR_DATA}: on n3, ${PATH} is gone; ${WAITS_FOR_LOST_DATA}`;
  world.report(world.up()[0].id, { state: 'running', up: false, reason });
  expect(world.why('demo_db').fix).toContain(backTo('n2'));
});

test('once the folder is given up, the fix is the latest original, and never an older one', () => {
  const { world, see } = movedTwice();
  see('n3', { state: 'missing' });
  world.run((tx) => unpinOnRequest(tx, { name: PATH, node: 'n3' }, 'ann'));
  const { fix, summary } = world.live(2000).why('demo_db');
  expect(fix).toContain(backTo('n2'));
  expect(fix + summary).not.toContain(backTo('n1'));
});

test('while its node is away, an old copy is offered for what it is', () => {
  const { summary } = movedTwice().world.down('n3').live(70_000).why('demo_db');
  expect(summary).toContain(backTo('n2'));
  expect(summary).not.toContain('use that as it is');
});

test.for([
  ['n1', [expect.any(String), expect.stringContaining(`${backTo('n2')} goes to it`)]],
  ['n2', [expect.any(String)]],
])('going back to %s warns if a later original is passed over', ([to, expected]) => {
  let warnings = [];
  movedTwice().world.run((tx) => {
    ({ warnings } = useOriginal(tx, PATH, { to }, 'ann'));
  });
  expect(warnings).toEqual(expected);
});

/** The tasks that a node is told to run. */
const sentTo = (world, name) =>
  fullSet(world.state, world.node(name).id).tasks.filter(({ desired }) => desired !== 'shutdown');

/** Goes back to n2's original, and lets the task on n3 stop. */
function goBack(world) {
  world.do(useOriginal, PATH, { to: 'n2' });
  return world.report(world.up()[0].id, { state: 'shutdown' });
}

test('after going back, the task is sent only once its node knows that its copy is live', () => {
  const world = goBack(movedTwice().world);
  expect(sentTo(world, 'n2')).toEqual([]);
  expect(world.why('demo_db').summary).toContain(`n2 has yet to hear that its copy of ${PATH} is in use again`);
  expect(world.progress().services).toMatchObject([{ verdict: 'working' }]);
  for (const record of pendingMarks(world.state, world.node('n2').id)) world.run((tx) => noteMarkSent(tx, record));
  expect(sentTo(world, 'n2')).toHaveLength(1);
});

test('going back waits for no mark that the agent is too old to store', () => {
  const world = goBack(movedTwice().world.hello('n2', {}, '0.6.0'));
  expect(sentTo(world, 'n2')).toHaveLength(1);
});

test('a node that is lost before it has its mark is what the task waits for', () => {
  const world = goBack(movedTwice().world).down('n2');
  expect(world.why('demo_db').summary).toContain(`${PATH} is on n2`);
});

test('a task that its agent holds after going back has failed at once', () => {
  const world = goBack(movedTwice().world).settle();
  const reason = `${HELD_FOR_DATA}: on n2, ${PATH} is gone; ${WAITS_FOR_LOST_DATA}`;
  world.report(world.up()[0].id, { state: 'running', up: false, reason });
  expect(world.progress().services).toMatchObject([{ verdict: 'failed' }]);
});

test('an old copy on a node that is away is offered for when that is back, and an older one for now', () => {
  const { world } = movedTwice();
  const { summary } = world.down('n3').down('n2').live(70_000).why('demo_db');
  expect(summary).toContain(`once n2 is back, ${backTo('n2')}`);
  expect(summary).toContain(`${backTo('n1')} goes to an older copy now`);
  expect(world.down('n1').why('demo_db').summary).not.toContain(backTo('n1'));
  expect(world.hello('n1').do(useOriginal, PATH, { to: 'n1' }).applied.warnings[1]).toContain(
    `once n2 is back, ${backTo('n2')}`,
  );
});

test("waiting for the data's node comes before an old copy, however much is wrong with that node", () => {
  const { world } = movedTwice();
  world.hello('n3', { drivers: { docker: { detected: true, healthy: false } } });
  const { summary, fix } = world.down('n3').live(70_000).why('demo_db');
  for (const text of [summary, fix]) expect(text).toMatch(/bring n3 back, which loses nothing; .*--use-original/);
});

test("while the data's node answers, the fix is to move the data, and not to go back to an old copy", () => {
  const { world } = movedTwice();
  world.change('n3', { availability: 'drain' }).live(2000).change('n1', { availability: 'pause' });
  world.hello('n3', { drivers: { docker: { detected: true, healthy: false } } });
  expect(world.why('demo_db').fix).toMatch(/^"berth node drain n3 --with-data"/);
});

/** A node reports what has become of the folder that it has a mark for. */
function reportFolder(world, name, facts) {
  const { id } = world.node(name);
  world.run((tx) => followFolderMarks(tx, id, [{ name: PATH, mark: markOf(world.state, id, PATH), ...facts }]));
}

test.for([
  [{ isGone: true }, `n2 has no original of ${PATH}`],
  [{ isEmpty: true }, `the original of ${PATH} on n2 has no files`],
])('an original that is reported as %o is neither used nor offered, until it is whole again', ([facts, refusal]) => {
  const { world } = movedTwice();
  reportFolder(world, 'n2', facts);
  expect(() => world.do(useOriginal, PATH, { to: 'n2' })).toThrow(refusal);
  const { summary } = world.down('n3').live(70_000).why('demo_db');
  expect(summary).toContain(backTo('n1'));
  expect(summary).not.toContain(backTo('n2'));
  reportFolder(world, 'n2', {});
  expect(world.do(useOriginal, PATH, { to: 'n2' }).applied.state).toBe('moved');
});

test("an earlier folder's end doesn't free the original of a later move", () => {
  const { world } = movedTwice();
  reportFolder(world, 'n2', { isGone: true, mark: { role: 'original', atMs: 1 } });
  expect(world.do(useOriginal, PATH, { to: 'n2' }).applied.state).toBe('moved');
});

test('an empty original is used if the copy in use is empty too', () => {
  const { world, see } = movedTwice();
  reportFolder(world, 'n2', { isEmpty: true });
  see('n3', { ...FILES, state: 'empty' });
  expect(world.do(useOriginal, PATH, { to: 'n2' }).applied.state).toBe('moved');
});

test('an original that was empty when it was moved is used, whatever the copy in use has', () => {
  const { world, see } = movedTwice();
  see('n3', { ...FILES, state: 'empty' });
  world.do(useOriginal, PATH, { to: 'n2' });
  see('n2', FILES);
  reportFolder(world, 'n3', { isEmpty: true });
  expect(world.do(useOriginal, PATH, { to: 'n3' }).applied.state).toBe('moved');
});

test('an original is not used if its node has just failed to report it', () => {
  const { world } = movedTwice();
  const goBackUnheard = (tx) => useOriginal(tx, PATH, { to: 'n2' }, 'ann', { unheard: [world.node('n2')] });
  expect(() => world.run(goBackUnheard)).toThrow('n2 is not answering');
});

test("a volume's original that was emptied is not used", () => {
  const world = new World().inventory('n1', {});
  const mark = { role: 'original', peer: 'n2', atMs: 1 };
  const found = { name: 'data', driver: 'local', isLocal: true, isEmpty: true, mark };
  world.run((tx) => recordVolumes(tx, world.node('n1').id, [found]));
  expect(() => world.do(useOriginal, 'data', { to: 'n1' })).toThrow('the volume data on n1 has no files');
});

/** A new cluster, which knows of a move from n1 to n2 only by n1's mark. */
function newCluster(holders) {
  const world = new World();
  for (const name of ['n1', 'n2']) world.inventory(name, {});
  for (const name of holders) world.run((tx) => recordPaths(tx, world.node(name).id, new Map([[PATH, FILES]]), [PATH]));
  reportFolder(world, 'n1', { mark: { role: 'original', peer: 'n2', atMs: 1 } });
  return world;
}

test('a new cluster advises waiting for the node that the data went to, before the original', () => {
  const world = newCluster(['n1']).down('n2');
  const { fix } = world
    .deploy({ db: service({ mounts: [bind(PATH)] }) })
    .live(2000)
    .why('demo_db');
  expect(fix).toContain(`bring n2 back, since the data went there; or ${backTo('n1')}`);
});

test("a deploy doesn't warn of a choice between a folder and its original", () => {
  const world = newCluster(['n1', 'n2']).deploy({ db: service({ mounts: [bind(PATH)] }) });
  expect(world.applied.warnings).toEqual([]);
  expect(world.live(2000).home()).toBe('n2');
});

test('no snapshot is offered while snapshots are off', () => {
  expect(movedTwice().world.down('n3').live(70_000).why('demo_db').summary).not.toContain('snapshot');
});

test('going back from a node that has long been down is not a failure while the mark is on its way', () => {
  const world = movedTwice().world.down('n3').live(70_000).do(useOriginal, PATH, { to: 'n2' });
  expect(world.progress().services).toMatchObject([{ verdict: 'working' }]);
  expect(world.live(11_000).progress().services).toMatchObject([{ verdict: 'converged' }]);
});

test('a new cluster advises joining the host that a folder went to', () => {
  const world = newCluster(['n1']);
  reportFolder(world, 'n1', { mark: { role: 'original', peer: 'nas', atMs: 2 } });
  world.deploy({ db: service({ mounts: [bind(PATH)] }) }).live(2000);
  expect(world.why('demo_db').fix).toContain(`join nas to the cluster, since the data went there; or ${backTo('n1')}`);
});

test.for(['original', 'superseded'])('a volume that went to a host that has not joined is asked about: %s', (role) => {
  const world = new World();
  const report = (name, mark) =>
    world.run((tx) => recordVolumes(tx, world.node(name).id, [{ name: 'data', driver: 'local', isLocal: true, mark }]));
  const deploy = () => world.deploy({ db: service({ mounts: [volume('data')] }) });
  report('n1', { role, peer: 'nas', atMs: 1 });
  expect(deploy).toThrow('the volume data empty, though that was moved to nas, which is not in the cluster');
  expect(deploy).toThrow('"berth volume move data n1 --use-original"');
  world.join({ name: 'nas' });
  report('nas', { role: 'live', peer: 'n1', atMs: 1 });
  expect(deploy().live(2000).home()).toBe('nas');
});

test('going back in a new cluster warns of what was written on the node that the data went to', () => {
  const { warnings } = newCluster(['n1']).do(useOriginal, PATH, { to: 'n1' }).applied;
  expect(warnings).toEqual([expect.stringContaining('what was written on n2 since the move is not in the original')]);
});
