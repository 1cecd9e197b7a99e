import { expect, test } from 'vitest';
import { removeNode } from '../../../../../manager/core/commands/nodes.ts';
import { beginMove, finishMove, undoMove } from '../../../../../manager/core/commands/volumes/moves.ts';
import { proposeMove } from '../../../../../manager/core/plan/volume-move.ts';
import { recordPaths, recordVolumes } from '../../../../../manager/core/storage/inventory.ts';
import { allLocations } from '../../../../../manager/core/storage/locations.ts';
import { bind, GiB, service, World } from '../../../world.ts';

const mount = (source, more = {}) => ({ type: 'volume', source, target: `/${source}`, ...more });
const local = (name) => ({ name, driver: 'local', isLocal: true });

function worldWith(volumes, services) {
  const world = new World(['n1', 'n2', { name: 'small', memoryBytes: GiB }]);
  world.inventory = (node, found) => world.run((tx) => recordVolumes(tx, world.node(node).id, found));
  world.propose = (volume, to, from) => proposeMove(world.state, world.nowMs, volume, { to, from });
  world.begin = (...args) => {
    const proposal = world.propose(...args);
    world.run((tx) => beginMove(tx, { ...proposal, id: 'move', actor: 'ann' }));
    world.settle();
  };
  world.places = () =>
    allLocations(world.state).map(({ name, node, state, usedBy }) => [name, node, state, ...usedBy].join(' '));
  world.inventory('n1', volumes.map(local));
  for (const node of ['n2', 'small']) world.inventory(node, []);
  if (services) world.deploy(services);
  world.settle();
  return world;
}

test('an inventory that has not changed writes nothing, and a path that could not be inspected stays as it was', () => {
  const world = worldWith(['a', 'b']);
  world.inventory('n1', [local('b'), local('a')]);
  expect(world.writes).toBe(0);
  const { id } = world.node('n1');
  const see = (found, inUse) => world.run((tx) => recordPaths(tx, id, new Map(Object.entries(found)), inUse));
  see({ '/nfs': { state: 'directory' }, '/old': { state: 'missing' } }, ['/nfs', '/old']);
  see({ '/nfs': null, '/new': null }, ['/nfs', '/new']);
  expect(world.state.volumes.inventories.get(id).paths).toEqual({ '/nfs': 'directory' });
  world.run((tx) => removeNode(tx, 'n1', true, 'ann'));
  expect(world.state.volumes.inventories.get(id)).toBeUndefined();
});

test("a move takes its users' other volumes and their users along, and nothing else", () => {
  const world = worldWith(['a', 'b', 'c', 'other'], {
    one: service({ image: 'one', mounts: [mount('a'), mount('b')] }),
    two: service({ mounts: [mount('b'), mount('c', { readOnly: true })] }),
    apart: service({ mounts: [mount('other')] }),
  });
  expect(world.propose('a', 'n2')).toMatchObject({ volumes: ['a', 'b', 'c'], services: ['demo_one', 'demo_two'] });
  expect(world.state.journal).toEqual([]);
  world.begin('a', 'n2');
  world.run((tx) => finishMove(tx, 'move', { copiedBytes: 1, warnings: [] }));
  world.settle();
  expect(world.places().filter((place) => !place.endsWith('original'))).toEqual([
    'a n2 present demo_one',
    'b n2 present demo_one demo_two',
    'c n2 present demo_two',
    'other n1 present demo_apart',
  ]);
});

test('neither a half copy nor a kept original is taken for the volume, until the original is gone', () => {
  const world = worldWith(['a'], { db: service({ mounts: [mount('a')] }) });
  world.begin('a', 'n2');
  world.inventory('n2', [local('a')]);
  expect(world.places()).toEqual(['a n1 moving', 'a n2 copy']);
  world.run((tx) => finishMove(tx, 'move', { copiedBytes: 1, warnings: [] }));
  world.inventory('n1', [local('a')]);
  world.settle();
  expect(world.places()).toEqual(['a n1 original', 'a n2 present demo_db']);
  expect(() => world.propose('a', 'small', 'n1')).toThrow('n1 has only the original from an earlier move of a');
  world.inventory('n1', []);
  expect(world.places()).toEqual(['a n2 present demo_db']);
  const events = [...world.state.events.values()].filter(({ type }) => type.startsWith('volume.mov'));
  expect(events.map(({ type, actor }) => `${type} ${actor}`)).toEqual(['volume.moving ann', 'volume.moved ann']);
});

test('a move that was undone can not be finished, and removing its target undoes it', () => {
  const world = worldWith(['a'], { db: service({ mounts: [mount('a')] }) });
  world.begin('a', 'n2');
  world.run((tx) => undoMove(tx, 'move', 'it was cancelled'));
  world.run((tx) => finishMove(tx, 'move', { copiedBytes: 1, warnings: [] }));
  world.settle();
  expect(world.places()).toEqual(['a n1 present demo_db', 'a n2 copy']);
  world.begin('a', 'small');
  world.run((tx) => removeNode(tx, 'small', true, 'ann'));
  world.settle();
  expect(world.places()).toEqual(['a n1 present demo_db', 'a n2 copy']);
  expect(world.state.volumes.tables.endedMove.get('move').view.reason).toBe('small was removed');
});

test.each([
  ['has no room', { reservations: { memoryBytes: 2 * GiB } }, /demo_db could not run on small: needs 2 GiB/],
  ['is ruled out', { placement: { constraints: ['node.hostname == n1'] } }, /could not run on small: .*node.hostname/],
  ['is ruled out, at no replicas', { placement: { constraints: ['node.hostname == n1'] }, scale: 0 }, /could not run/],
  ['is global', { mode: 'global', placement: { constraints: ['node.hostname == n1'] } }, /is a global service/],
])('a move is refused if a user %s', (_what, { scale, ...keys }, message) => {
  const world = worldWith(['a'], { db: service({ mounts: [mount('a')], ...keys }) });
  if (scale !== undefined) world.deploy({ db: service({ mounts: [mount('a')], ...keys, replicas: scale }) });
  world.settle();
  expect(() => world.propose('a', 'small')).toThrow(message);
});

test('a folder moves with the volume beside it, and with the paths inside it, unless a node has no rsync', () => {
  const world = worldWith(['a'], { db: service({ mounts: [mount('a'), bind('/srv/x')] }) });
  world.deploy(
    {
      logs: service({
        image: 'logs',
        mounts: [bind('/srv/x/logs')],
        placement: { constraints: ['node.hostname != small'] },
      }),
    },
    'other',
  );
  world.run(({ state }) => {
    for (const pin of [...state.pins.tables.pin.values()])
      state.pins.tables.pin.put({ ...pin, nodeId: world.node('n1').id });
  });
  world.settle();
  expect(world.propose('a', 'n2')).toMatchObject({
    volumes: ['/srv/x', '/srv/x/logs', 'a'],
    services: ['demo_db', 'other_logs'],
  });
  expect(() => proposeMove(world.state, world.nowMs, 'a', { to: 'n2' }, 'on n2, rsync is not installed')).toThrow(
    "/srv/x on n1 has to move too, and can't be copied: on n2, rsync is not installed",
  );
  world.hello('n2', {}, '0.6.0');
  expect(() => world.propose('/srv/x', 'n2')).toThrow("can't be copied: n2 needs agent 0.10.0");
});

test('a move is refused if it is unclear which volume is meant, or there is nothing to move', () => {
  const world = worldWith(['a']);
  world.inventory('n2', [local('a'), { name: 'share', driver: 'local', isLocal: false }]);
  expect(() => world.propose('a', 'small')).toThrow('a is on n1, n2; say which with --from');
  expect(world.propose('a', 'small', 'n2').fromNodeId).toBe(world.node('n2').id);
  expect(() => world.propose('a', 'n2')).toThrow('n2 has a volume named a already');
  expect(() => world.propose('a', 'n1', 'n1')).toThrow('a is on n1 already');
  expect(() => world.propose('share', 'n1')).toThrow('there is nothing to move');
  world.silence('small');
  expect(() => world.propose('a', 'small', 'n1')).toThrow('small is not answering');
});

test("the project's folder forbids only a move between nodes that can't copy it", () => {
  const world = worldWith(['a']);
  world.deploy({ db: service({ mounts: [mount('a')], placement: { projectNodeId: world.node('n1').id } }) }).settle();
  expect(world.propose('a', 'n2').services).toEqual(['demo_db']);
  world.hello('n2', {}, '0.6.0');
  expect(() => world.propose('a', 'n2')).toThrow(/folder, which is on n1; give it .* as configs/);
});

test('a move is refused while an update is adding a volume, and takes that along afterwards', () => {
  const world = worldWith(['a'], { db: service({ mounts: [mount('a')] }) });
  const refusal = /the volume b on n1 would be left behind; if an update is adding it, try again/;
  // The new task's container may be created ahead of its start, and the volume with it.
  world.deploy({ db: service({ mounts: [mount('a'), mount('b')] }) });
  expect(() => world.propose('a', 'n2')).toThrow(refusal);
  // The volume is pinned, and its node has yet to list it.
  expect(() => world.settle().propose('a', 'n2')).toThrow(refusal);
  world.inventory('n1', ['a', 'b'].map(local));
  expect(world.propose('a', 'n2').volumes).toEqual(['a', 'b']);
  // A volume that was removed by hand looks like one that is not listed yet.
  world.inventory('n1', [local('a')]);
  expect(() => world.propose('a', 'n2')).toThrow('if it is gone, "berth why" says what its service can do');
});

test('an update that waits for the data on another node is no reason to refuse the move there', () => {
  const world = worldWith(['a'], { db: service({ mounts: [mount('a')] }) });
  const placement = { constraints: ['node.hostname == n2'] };
  world.deploy({ db: service({ mounts: [mount('a'), mount('b')], placement }) }).settle();
  expect(world.propose('a', 'n2').volumes).toEqual(['a']);
});
