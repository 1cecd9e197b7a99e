// No empty start, no accidental second writer, and a command changes only what it was asked to.
import { describe, expect, test } from 'vitest';
import { removeNode } from '../../../../manager/core/commands/nodes.ts';
import { startOneOff } from '../../../../manager/core/commands/one-offs.ts';
import { rebalance } from '../../../../manager/core/commands/rebalance.ts';
import { awaitNewerWriters } from '../../../../manager/core/commands/restore/newer-writers.ts';
import {
  deployStack,
  removeStack,
  restartServices,
  rollBack,
  stopServices,
} from '../../../../manager/core/commands/stacks.ts';
import { beginMove, finishMove } from '../../../../manager/core/commands/volumes/moves.ts';
import {
  otherComposeName,
  takeOverVolumes,
  takeoverRisks,
} from '../../../../manager/core/commands/volumes/takeover.ts';
import { proposeMove } from '../../../../manager/core/plan/volume-move.ts';
import { recordPaths, recordVolumes } from '../../../../manager/core/storage/inventory.ts';
import { allLocations } from '../../../../manager/core/storage/locations.ts';
import { unpinOnRequest } from '../../../../manager/core/storage/repinning.ts';
import { fullSet } from '../../../../manager/dispatcher/assignments.ts';
import { HELD_FOR_DATA } from '../../../../shared/model/storage.ts';
import { Unconfirmed } from '../../../../shared/util/errors.ts';
import { bind, on, service, stackOf, volume, World } from '../../world.ts';

const NODES = ['n1', 'n2', 'n3'];
const HEX = 'ab'.repeat(32);
const PG = '/var/lib/pg';
const db = (mounts = [], more = {}) => ({ db: service({ image: 'postgres:16', mounts, ...more }) });
const assigned = (world, of) => fullSet(world.state, world.node(world.home(of)).id).tasks.at(-1);
const drained = (world, node = world.home()) => world.change(node, { availability: 'drain' }).live(5000);

const FOLDERS = {
  files: { state: 'directory', storage: { backing: 'disk' } },
  empty: { state: 'empty', storage: { backing: 'disk' } },
  missing: { state: 'missing' },
  file: { state: 'other', storage: { backing: 'disk', isFile: true } },
  nas: { state: 'directory', storage: { backing: 'network', share: '/media' } },
  otherNas: { state: 'directory', storage: { backing: 'network', share: '/backups' } },
  unmounted: { state: 'empty', storage: { backing: 'disk', isUnmounted: true } },
  run: { state: 'directory', storage: { backing: 'system' } },
};

/** For each path, what n1, n2 and n3 have there. */
function see(world, paths) {
  for (const [at, name] of NODES.entries()) {
    const { id } = world.node(name);
    if (!world.state.volumes.inventories.get(id)) world.inventory(name, {});
    const found = new Map(Object.entries(paths).map(([path, kinds]) => [path, FOLDERS[kinds.split(' ')[at]]]));
    world.run((tx) => recordPaths(tx, id, found, Object.keys(paths)));
  }
  return world;
}

function reportVolume(world, id, isWritten, status = { state: 'running', up: true }) {
  const volumes = isWritten === undefined ? undefined : [{ name: HEX, target: PG, isWritten }];
  return world.report(id, { ...status, prepared: true, containerId: `c-${id}`, anonymous: [PG], volumes });
}

/** A service whose image has a VOLUME. `isWritten` is left out by an agent that can't tell. */
function withImageVolume(isWritten, more = {}) {
  const world = new World().deploy(db([], more)).live(2000);
  for (const { id } of world.up()) reportVolume(world, id, isWritten);
  return world.inventory(world.home(), { volumes: [HEX] });
}

describe('an anonymous volume', () => {
  test.for([
    ['a drain', (world) => drained(world)],
    ['a lost node', (world) => world.down(world.home())],
    ['a constraint', (world) => world.deploy(db([], { placement: on(world.home() === 'n1' ? 'n2' : 'n1') }))],
    ['rm and a new deploy', (world) => drained(world).do(removeStack, 'demo').live(2000).deploy(db())],
    ['scaling to 0 and back', (world) => drained(world).scale({ demo_db: 0 }).live(2000).scale({ demo_db: 1 })],
  ])('that was written to, or may have been, holds its slot through %s', ([, act]) => {
    for (const isWritten of [true, undefined]) {
      const world = withImageVolume(isWritten);
      const home = world.home();
      act(world).live(60_000, () => expect(world.up().filter(({ node }) => node !== home)).toEqual([]));
    }
  });

  test.for([
    ['was never written to', false, {}, 1],
    ["is one of several replicas'", true, { replicas: 2 }, 2],
    ['is not sticky', true, { placement: { sticky: false } }, 1],
  ])('that %s holds nothing back', ([, isWritten, more, count]) => {
    const world = withImageVolume(isWritten, more);
    const lost = world.home();
    expect(
      world
        .down(lost)
        .live(2000)
        .ps()
        .filter(({ up, node }) => up && node !== lost),
    ).toHaveLength(count);
  });

  test('that is first written by the stop of a drain holds its slot, and no successor starts meanwhile', () => {
    const world = withImageVolume(false);
    const [{ id, node }] = world.up();
    world.change(node, { availability: 'drain' });
    const successor = world.state.tasksOf('demo_db').at(-1);
    world.report(successor.id, { state: 'assigned', prepared: true });
    expect(world.state.tasks.get(successor.id).desired).toBe('ready');
    expect(reportVolume(world, id, true, { state: 'shutdown' }).live(5000).up()).toEqual([]);
    expect(world.ls('demo_db').reason).toContain(`"berth volume move ${HEX.slice(0, 12)} NODE"`);
  });

  test('that was written while its node was cut off gets its slot back', () => {
    const world = withImageVolume(false);
    const [{ id, node }] = world.up();
    expect(
      world
        .down(node)
        .live(5000)
        .ps()
        .find(({ up, id: other }) => up && other !== id).node,
    ).not.toBe(node);
    expect(reportVolume(world.hello(node), id, true).live(5000).spread()).toEqual({ [node]: 1 });
  });

  test("is out of a one-off task's reach during a move, and is its data afterwards", () => {
    const world = withImageVolume(true);
    const to = world.home() === 'n1' ? 'n2' : 'n1';
    const run = () => world.do(startOneOff, { type: 'run', of: 'demo_db', command: ['sh'] }).applied;
    const proposal = proposeMove(world.do(stopServices, ['demo']).live(1000).state, world.nowMs, HEX, { to });
    world.run((tx) => beginMove(tx, { ...proposal, id: 'move', actor: 'ann' }));
    expect(run).toThrow('moved');
    world.settle().run((tx) => finishMove(tx, 'move', { copiedBytes: 1, warnings: [] }));
    expect(run()).toMatchObject({
      nodeId: world.node(to).id,
      spec: { container: { mounts: [{ source: HEX, target: PG }] } },
    });
  });

  test('is listed with its user, is moved, and is mounted by name', () => {
    const world = withImageVolume(true);
    const to = world.home() === 'n1' ? 'n2' : 'n1';
    expect(allLocations(world.state)).toMatchObject([
      { name: HEX, usedBy: ['demo_db'], anonymous: { service: 'demo_db', target: PG } },
    ]);
    const proposal = proposeMove(world.state, world.nowMs, HEX, { to });
    world.run((tx) => beginMove(tx, { ...proposal, id: 'move', actor: 'ann' }));
    world.settle().run((tx) => finishMove(tx, 'move', { copiedBytes: 1, warnings: [] }));
    expect(world.live(2000).spread()).toEqual({ [to]: 1 });
    expect(assigned(world)).toMatchObject({
      container: { mounts: [{ type: 'volume', source: HEX, target: PG }] },
      pinned: [{ target: PG, wasSeen: true }],
      irreplaceable: true,
    });
  });

  test('is let go by unpin, whatever its last task still reports', () => {
    const world = withImageVolume(true);
    const [{ id, node }] = world.up();
    world.change(node, { availability: 'drain' }).do(unpinOnRequest, { name: HEX.slice(0, 12) });
    expect(reportVolume(world, id, true, { state: 'shutdown' }).live(5000).up()).toHaveLength(1);
  });

  test('that is first written by the stop of a removed service is mounted by the one deployed meanwhile', () => {
    const world = withImageVolume(false);
    const [old] = world.ids();
    world.do(removeStack, 'demo').deploy(db());
    const [early] = world.ids();
    reportVolume(world, old, true, { state: 'shutdown' }).live(2000);
    expect(world.ids()).not.toContain(early);
    expect(assigned(world).container.mounts).toMatchObject([{ source: HEX }]);
  });

  test('of one of several replicas needs no --force after rm', () => {
    const world = withImageVolume(true, { replicas: 2 });
    const ids = world.ids();
    world.do(removeStack, 'demo');
    for (const id of ids) reportVolume(world, id, true, { state: 'shutdown' });
    expect(
      world
        .deploy(db([], { replicas: 2 }))
        .live(2000)
        .up(),
    ).toHaveLength(2);
  });

  test('is found again when its machine joins under another name', () => {
    const world = withImageVolume(true);
    const home = world.home();
    world
      .down(home)
      .join({ name: 'n4' })
      .inventory('n4', { volumes: [HEX] });
    expect(world.live(2000).ls('demo_db').reason).toContain(`there is another on n4, and "berth node rm ${home}"`);
    expect(world.do(removeNode, home, false).live(2000).spread()).toEqual({ n4: 1 });
  });

  test.for(NODES)('that Compose left on %s is taken over', (name) => {
    const world = new World();
    const left = [{ volume: HEX, service: 'demo_db', target: PG, sinceMs: 1, isWritten: true, node: world.node(name) }];
    world.run((tx) => takeOverVolumes(tx, stackOf(db()), left));
    expect(() => world.deploy(db([volume('pg', { target: PG })]))).toThrow('in place of the anonymous volume abab');
    expect(world.deploy(db()).live(2000).home()).toBe(name);
    expect(assigned(world).container.mounts).toMatchObject([{ source: HEX }]);
  });

  test('is not left by a rebalance or by a service that is renamed', () => {
    const world = withImageVolume(true);
    expect(world.do(rebalance, undefined).applied.services).toEqual([]);
    expect(() => world.deploy({ postgres: db().db })).toThrow('demo_postgres takes the place of demo_db');
  });
});

describe('a folder', () => {
  const music = bind('/srv/music', { readOnly: true });

  test.for([
    ['a library', music],
    ['a folder to write to', bind('/srv/music')],
  ])('%s whose files are on another node than the rest of its service is waited for', ([, mount]) => {
    const world = see(new World(), { '/srv/music': 'missing empty files' });
    world.deploy(db([mount], { placement: { projectNodeId: world.node('n1').id } })).live(5000);
    expect([world.up(), world.progress().verdict]).toEqual([[], 'failed']);
    expect(world.ls('demo_db').reason).toMatch(/\/srv\/music is on n3.*"berth volume unpin \/srv\/music --node n3"/);
    expect(world.do(unpinOnRequest, { name: '/srv/music', node: 'n3' }).live(2000).spread()).toEqual({ n1: 1 });
  });

  test('letting a reader go leaves the writer of the files running', () => {
    const world = see(new World(), { '/srv/music': 'missing missing files' });
    const ids = world
      .deploy({ get: service({ mounts: [bind('/srv/music')] }) }, 'other')
      .live(2000)
      .ids('other');
    world.deploy(db([music], { placement: on('n1') })).live(5000);
    expect(world.do(unpinOnRequest, { name: '/srv/music' }).live(2000).spread()).toEqual({ n1: 1, n3: 1 });
    expect(world.ids('other')).toEqual(ids);
  });

  test.for([
    ['empty files missing', undefined],
    ['files files missing', 'n1'],
    ['unmounted files missing', undefined],
    ['files nas nas', 'n3'],
    ['otherNas nas empty', undefined],
    ['empty empty missing', 'n1'],
  ])('that is only read, and is %s, moves off n2 to %s', ([kinds, to]) => {
    const world = see(new World(), { '/srv/music': kinds });
    world
      .deploy(db([music], { placement: on('n2') }))
      .live(2000)
      .deploy(db([music]))
      .live(2000);
    expect(drained(world, 'n2').home()).toBe(to);
  });

  test('all replicas of a reader go to the library, in a folder or a volume', () => {
    for (const mount of [music, volume('music', { readOnly: true })]) {
      const world = see(new World().inventory('n2', { volumes: ['music'] }), { '/srv/music': 'empty files missing' });
      expect(
        world
          .deploy(db([mount], { replicas: 3 }))
          .live(2000)
          .spread(),
      ).toEqual({ n2: 3 });
      expect(drained(world).up()).toEqual([]);
    }
  });

  test('on a share needs no setting: it pins nothing, keeps to one writer, and leaves the volume beside it pinned', () => {
    const nas = bind('/mnt/nas');
    const world = see(new World(), { '/mnt/nas': 'nas nas nas' })
      .deploy(db([nas]))
      .live(2000);
    world.change(world.home(), { availability: 'drain' }).live(2000, () => expect(world.up().length).toBeLessThan(2));
    expect(world.down(world.home()).live(60_000).ps()).toHaveLength(1);

    const both = see(new World(), { '/mnt/nas': 'nas nas nas' })
      .deploy(db([nas, volume('config')]))
      .live(2000);
    expect(drained(both).ls('demo_db').reason).toContain('the volume config is on');
  });

  test('on a share is not written by a duplicate writer until the task that was scaled away has stopped', () => {
    const nas = bind('/mnt/nas', { target: PG });
    const world = see(new World(), { '/mnt/nas': 'nas nas nas' })
      .deploy(db([nas]))
      .live(2000);
    const home = world.home();
    world
      .down(home)
      .scale({ demo_db: 0 })
      .deploy(db([nas]), 'next')
      .live(60_000);
    expect(world.ls('next_db').reason).toContain(`${home} is down, and an earlier task may still run there`);
    expect(world.do(removeNode, home, false).live(2000).ls('next_db')).toMatchObject({ running: 1 });
  });

  test('is written by a global task only once the replica of the mode before has stopped', () => {
    const folder = bind('/srv/db', { target: PG });
    const world = new World(['n1']).deploy(db([folder])).live(2000);
    world.forceDeploy(db([folder], { mode: 'global' }));
    expect(world.state.tasksOf('demo_db').map(({ desired }) => desired)).toEqual(['shutdown', 'ready']);
    expect(world.live(2000, () => expect(world.up().length).toBeLessThan(2)).up()).toHaveLength(1);
  });

  test('on a share is written by the restored task only once a newer container of its slot has stopped', () => {
    const world = see(new World(), { '/mnt/nas': 'nas nas nas' })
      .deploy(db([bind('/mnt/nas')]))
      .live(2000);
    const other = world.node(NODES.find((name) => name !== world.home()));
    const [restored] = world.ids();
    world.run((tx) => awaitNewerWriters(tx, other.id, ['demo_db.1.newer']));
    const wanted = () => world.state.tasksOf('demo_db').at(-1).desired;
    world.report(restored, { state: 'shutdown' });
    expect(wanted()).toBe('ready');
    world.report('newer', { state: 'shutdown' });
    expect(wanted()).toBe('running');
  });

  test('that is renamed under its task has one writer under start-first', () => {
    const file = (source) => db([bind(source, { target: PG })], { own: { updateConfig: { order: 'start-first' } } });
    const world = new World(['n1']).deploy(file('/srv/pgdata')).live(2000).forceDeploy(file('/srv/pg'));
    expect(world.live(10_000, () => expect(world.up().length).toBeLessThan(2)).progress().verdict).toBe('converged');
  });

  test('on a share that is no longer mounted is not taken for it, though the agent has forgotten', () => {
    const world = see(new World(), { '/mnt/nas': 'nas nas missing' });
    world
      .deploy(db([bind('/mnt/nas')], { placement: on('n1') }))
      .live(2000)
      .deploy(db([bind('/mnt/nas')]));
    expect(drained(see(world, { '/mnt/nas': 'nas empty missing' })).up()).toEqual([]);
  });

  test.for([
    [{ sticky: false, stickyMounts: { '/config': true } }, 0],
    [{ stickyMounts: { '/mnt/nas': false } }, 0],
    [{ looseVolumes: ['config'], stickyMounts: { '/config': true, '/mnt/nas': false } }, 0],
    [{ stickyMounts: { '/mnt/nas': false, '/config': false } }, 1],
  ])('with %j, the nearer setting wins', ([placement, count]) => {
    const world = see(new World(), { '/mnt/nas': 'files files files' });
    world.deploy(db([bind('/mnt/nas'), volume('config')], { placement })).live(2000);
    expect(world.up()).toHaveLength(1);
    expect(drained(world).up()).toHaveLength(count);
  });

  test.for([
    ['/run/media/ann/disk', 'files missing missing', 0],
    ['/run/db', 'files missing missing', 0],
    ['/srv/old.sock', 'files missing missing', 0],
    ['/srv/app.db', 'file file file', 0],
    ['/run/dbus', 'run run run', 1],
    ['/tmp/scratch', 'run run run', 1],
  ])('%s, which is %s, is judged by the disk', ([path, kinds, count]) => {
    const world = see(new World(), { [path]: kinds })
      .deploy(db([bind(path)]))
      .live(2000);
    expect([world.up().length, drained(world).up().length]).toEqual([1, count]);
  });

  test.for([{ mode: 'global' }, { placement: { sticky: false } }])(
    'of a service with %j is guarded by its agent, until unpin',
    (more) => {
      const world = see(new World(), { '/srv/db': 'files files files' })
        .deploy(db([bind('/srv/db')], more))
        .live(2000);
      const [node, { id, pinned }] = [world.home(), assigned(world)];
      expect(pinned).toMatchObject([{ name: '/srv/db', pin: 'first' }]);
      world.report(id, { state: 'running', containerId: 'c', reason: `${HELD_FOR_DATA}: its disk is not mounted` });
      world.do(unpinOnRequest, { name: '/srv/db', node }).live(5000);
      const [again] = fullSet(world.state, world.node(node).id).tasks.filter(({ desired }) => desired === 'running');
      expect(again.pinned).toEqual([
        expect.objectContaining({ mayBeEmpty: true, pin: expect.not.stringMatching('first') }),
      ]);
    },
  );

  test('that a global service shares has a task only where it is mounted', () => {
    const world = see(new World(), { '/mnt/nas': 'nas empty nas' });
    expect(
      world
        .deploy(db([bind('/mnt/nas')], { mode: 'global' }))
        .live(2000)
        .spread(),
    ).toEqual({ n1: 1, n3: 1 });
  });

  test('whose disk is not mounted anywhere attracts its task to the node that should have it', () => {
    expect(
      see(new World(), { '/mnt/db': 'missing unmounted missing' }).plan(db([bind('/mnt/db')])).services[0].placed,
    ).toEqual({ n2: 1 });
  });

  test.for([
    ['a library', [music], {}],
    ['a shared folder', [bind('/srv/music')], { placement: { sticky: false } }],
  ])('%s whose only node is removed is waited for, until it is elsewhere or unpinned', ([, mounts, more]) => {
    const lose = () => {
      const world = see(new World(), { '/srv/music': 'empty missing files' }).deploy(db(mounts, more));
      return world.live(2000).do(removeNode, 'n3', true).live(5000);
    };
    const world = lose();
    expect(world.up()).toEqual([]);
    expect(world.ls('demo_db').reason).toMatch(/\/srv\/music is on n3 \(removed from the cluster\)/);
    world.inventory('n2', { paths: { '/srv/music': 'directory' } });
    expect([world.live(2000).spread(), world.state.pins.tables.pin.size]).toEqual([{ n2: 1 }, 0]);
    expect(
      lose()
        .forceDeploy(db(mounts, { ...more, replicas: 2 }))
        .live(2000)
        .up(),
    ).toEqual([]);
    expect(lose().do(unpinOnRequest, { name: '/srv/music' }).live(2000).up()).toHaveLength(1);
  });

  test("that is empty on a node which joins under a removed one's name is not its data", () => {
    const world = see(new World(), { '/srv/db': 'files missing missing' })
      .deploy(db([bind('/srv/db')]))
      .live(2000);
    world.down('n1').do(removeNode, 'n1', false).join({ name: 'n1' });
    expect(see(world, { '/srv/db': 'empty missing missing' }).live(2000).up()).toEqual([]);
    expect(see(world, { '/srv/db': 'files missing missing' }).live(2000).spread()).toEqual({ n1: 1 });
  });

  test('has one writer under start-first, unless the mount allows more', () => {
    for (const [multiWriter, most] of [
      [undefined, 1],
      [['/srv/db'], 2],
    ]) {
      const more = { placement: { multiWriter }, own: { updateConfig: { order: 'start-first' } } };
      const world = new World().deploy(db([bind('/srv/db')], more)).live(2000);
      let peak = 0;
      world.do(restartServices, ['demo_db']).live(15_000, () => {
        peak = Math.max(peak, world.up().length);
      });
      expect(peak).toBe(most);
    }
  });
});

describe('a change that needs --force', () => {
  const data = volume('data', { target: PG });

  /** A world in which the service has run with the mount on n2, and written to it. */
  function written(mount = data, more = {}) {
    const world = see(new World().inventory('n2', { volumes: ['data'] }), {
      '/srv/db': 'missing files missing',
      '/srv/new': 'missing missing missing',
    });
    return world.deploy(db([mount], more)).live(2000);
  }

  function expectRefused(world, act, words) {
    const before = JSON.stringify([[...world.state.services.values()], [...world.state.pins.tables.pin.values()]]);
    expect(act).toThrow(Unconfirmed);
    expect(act).toThrow(words);
    expect(JSON.stringify([[...world.state.services.values()], [...world.state.pins.tables.pin.values()]])).toBe(
      before,
    );
  }

  test.for([
    ['another volume', [volume('pgdata', { target: PG })]],
    ['a folder', [bind('/srv/new', { target: PG })]],
    ['a tmpfs', [{ type: 'tmpfs', target: PG }]],
    ['no mount', []],
    ['another target', [volume('data', { target: '/var/lib' })]],
  ])('is one that gives a service %s in place of its data, after rm too, and once', ([, mounts]) => {
    const world = written();
    const words = 'in place of the volume data on n2, which has its data';
    expectRefused(world, () => world.deploy(db(mounts)), words);
    expect(world.plan(db(mounts)).warnings).toEqual([expect.stringMatching(/in place of.*needs --force$/)]);
    expectRefused(world.do(removeStack, 'demo').live(2000), () => world.deploy(db(mounts)), words);
    expect(world.forceDeploy(db(mounts)).applied.warnings).toEqual([expect.stringContaining(words)]);
    expect(world.do(removeStack, 'demo').live(2000).deploy(db(mounts)).applied.warnings).toEqual([]);
  });

  test('is a rollback to a release with other data, and a library whose new path is empty', () => {
    const world = written()
      .forceDeploy(db([volume('new', { target: PG })]))
      .live(10_000);
    world.inventory(world.home(), { volumes: ['data', 'new'] });
    expectRefused(world, () => world.do(rollBack, 'demo', undefined), 'in place of the volume new');
    const reader = written(bind('/srv/db', { readOnly: true }));
    expectRefused(
      reader,
      () => reader.deploy(db([bind('/srv/new', { target: '/srv/db', readOnly: true })])),
      'the empty /srv/new',
    );
  });

  test('is not one that leaves an empty volume, or follows a folder that was renamed', () => {
    expect(
      written()
        .inventory('n2', { volumes: ['data'], emptyVolumes: ['data'] })
        .deploy(db()).applied.warnings,
    ).toEqual([]);
    const world = see(written(bind('/srv/db', { target: PG })), {
      '/srv/db': 'missing missing missing',
      '/srv/new': 'missing files missing',
    });
    expect(
      world
        .deploy(db([bind('/srv/new', { target: PG })]))
        .live(10_000)
        .spread(),
    ).toEqual({ n2: 1 });
  });

  test.for([
    ['scale', (world) => world.scale({ demo_db: 3 })],
    ['scale by way of 0', (world) => world.scale({ demo_db: 0 }).live(2000) && world.scale({ demo_db: 2 })],
    ['deploy', (world, mounts) => world.deploy(db(mounts, { replicas: 2 }))],
    ['mode: global', (world, mounts) => world.deploy(db(mounts, { mode: 'global' }))],
    [
      'rm and deploy',
      (world, mounts) =>
        world
          .do(removeStack, 'demo')
          .live(2000)
          .deploy(db(mounts, { replicas: 2 })),
    ],
  ])('is one that gives a database more replicas, by %s', ([, act]) => {
    const folder = bind('/srv/db');
    for (const [world, mounts] of [
      [written(), [data]],
      [written(folder), [folder]],
      [withImageVolume(true), []],
    ])
      expect(() => act(world, mounts)).toThrow('would answer under its name with empty data');
  });

  test('is a second replica on a share, but not a replica that there has been, or that has a volume of its own', () => {
    const nas = see(new World(), { '/mnt/nas': 'nas nas nas' })
      .deploy(db([bind('/mnt/nas')]))
      .live(2000);
    expect(() => nas.scale({ demo_db: 2 })).toThrow('write to the same files');
    const several = new World().deploy(db([data], { replicas: 2 })).live(2000);
    expect(several.scale({ demo_db: 1 }).live(2000).scale({ demo_db: 3 }).live(2000).up()).toHaveLength(3);
    expect(written(volume('data-{{.Task.Slot}}')).scale({ demo_db: 3 }).live(2000).up()).toHaveLength(3);
    expect(withImageVolume(false).scale({ demo_db: 3 }).live(2000).up()).toHaveLength(3);
  });

  test("is not Compose's replicas on their one volume, which stay together", () => {
    const world = new World().inventory('n2', {
      volumes: ['data'],
      madeBy: [{ name: 'data', stack: 'demo', isFromCompose: true }],
    });
    expect(
      world
        .deploy(db([data], { replicas: 3 }))
        .live(2000)
        .spread(),
    ).toEqual({ n2: 3 });
  });

  test('is a duplicate writer in another stack or in the same file, also when it is scaled up from 0', () => {
    const folder = bind('/srv/db', { target: PG });
    const world = written(folder);
    const words = 'would be a second writer of /srv/db: demo_db runs the same program';
    expectRefused(world, () => world.deploy(db([folder]), 'web'), `web_db ${words}`);
    expectRefused(
      world,
      () => world.deploy({ ...db([folder]), copy: db([folder], { environment: { A: '1' } }).db }),
      words,
    );
    world.deploy(db([folder], { replicas: 0 }), 'web');
    expectRefused(world, () => world.scale({ web_db: 1 }), words);
  });

  test('is not a backup, a reader, or the same path on another node', () => {
    const folder = bind('/srv/db', { target: PG });
    const world = written(folder);
    world
      .deploy(db([folder], { command: ['pg_dumpall'] }), 'backup')
      .deploy(db([{ ...folder, readOnly: true }]), 'reader');
    expect(
      world
        .deploy(db([folder], { placement: on('n1') }), 'second')
        .live(2000)
        .spread(),
    ).toEqual({ n1: 1, n2: 3 });
  });

  test('is a new volume while a node that could have it does not answer', () => {
    const world = new World().down('n3');
    const deploy = (services) =>
      world.run((tx) => deployStack(tx, stackOf(services), 'test', { unheard: [world.node('n3')] }));
    expectRefused(world, () => deploy(db([data])), 'n3 could not be asked');
    expect(deploy(db([data], { placement: on('n1') })).warnings).toEqual([]);
  });

  test('is several replicas on a folder that one node has filled, or on a database on a share', () => {
    const world = see(new World(), { '/srv/db': 'files missing missing', '/mnt/nas': 'nas nas nas' });
    for (const source of ['/srv/db', '/mnt/nas'])
      expectRefused(world, () => world.deploy(db([bind(source, { target: PG })], { replicas: 2 })), 'with empty data');
    expect(
      world
        .deploy(db([bind('/mnt/nas')], { replicas: 2 }))
        .live(2000)
        .up(),
    ).toHaveLength(2);
  });

  test('is another folder in place of one whose share is not mounted just now', () => {
    const world = see(new World(), { '/mnt/nas': 'nas missing missing' })
      .deploy(db([bind('/mnt/nas')]))
      .live(2000);
    see(world, { '/mnt/nas': 'unmounted missing missing' });
    expectRefused(world, () => world.deploy(db([bind('/mnt/other', { target: '/mnt/nas' })])), 'in place of /mnt/nas');
  });

  test('is a new anonymous volume while a node that could have it does not answer', () => {
    const deploy = (services, ofImage) => {
      const world = new World().down('n3');
      const consent = { unheard: [world.node('n3')], imageVolumes: new Map(ofImage ? [['demo_db', ofImage]] : []) };
      return () => world.run((tx) => deployStack(tx, stackOf(services), 'test', consent));
    };
    const anonymous = `demo_db would start with its anonymous volume at ${PG} empty, and n3 could not be asked`;
    expect(deploy(db([]), [`${PG}/`])).toThrow(anonymous);
    expect(deploy(db([{ type: 'volume', target: PG }]), [])).toThrow(anonymous);
    expect(deploy(db([]), undefined)).toThrow("the manager can't read the image");
    const safe = [
      deploy(db([]), []),
      deploy(db([{ type: 'tmpfs', target: PG }]), [PG]),
      deploy(db([], { replicas: 2 }), [PG]),
      deploy(db([], { placement: { sticky: false } }), undefined),
      deploy(db([], { placement: on('n1') }), [PG]),
    ];
    for (const run of safe) expect(run().warnings.join()).not.toContain('could not be asked');
  });

  test('is another PGDATA, but not the same folder spelt out', () => {
    const world = written(volume('data', { target: PG }));
    const deploy = (PGDATA) => world.deploy(db([volume('data', { target: PG })], { environment: { PGDATA } }));
    expectRefused(world, () => deploy(`${PG}/pgdata`), 'with another PGDATA would look for it in another folder');
    expect(deploy(`${PG}/`).applied.warnings).toEqual([]);
  });

  test('is a service that is renamed after rm, once', () => {
    const world = withImageVolume(true).do(removeStack, 'demo').live(2000);
    world.run(({ state }) => state.images.last.put({ service: 'demo_db', image: 'postgres:16', pinned: {}, data: [] }));
    expectRefused(
      world,
      () => world.deploy({ pg: db().db }),
      'demo_pg takes the place of demo_db, and would start without',
    );
    expect(world.forceDeploy({ pg: db().db }).deploy({ pg: db().db, second: db().db }).applied.warnings).toEqual([]);
  });

  test('is a file that Compose ran under another name', () => {
    const world = new World();
    const risks = (...names) =>
      otherComposeName(
        world.state,
        { ...stackOf(db()), source: { isNamedByFolder: true } },
        names.map((name) => ({ name, node: world.node('n1') })),
      );
    expect([risks('prod'), risks('prod', 'demo')]).toEqual([
      [expect.stringContaining('"berth deploy prod" keeps them')],
      [],
    ]);
  });

  test('names each Compose project that a file may be, unless its volumes have names of their own', () => {
    const world = new World();
    const projects = ['j1', 'k1'].map((name) => ({ name, node: world.node('n1') }));
    const risksWith = (name) =>
      otherComposeName(world.state, { ...stackOf(db([volume(name)])), source: { isNamedByFolder: true } }, projects);
    expect(risksWith('demo_data')).toEqual([expect.stringMatching(/j1 on n1, and as k1 on n1.*"berth deploy NAME"/)]);
    expect(risksWith('j1_data')).toEqual([]);
  });

  test('is a first write to a share while a node that could run a duplicate writer does not answer', () => {
    const world = see(new World(), { '/mnt/nas': 'nas nas nas' }).down('n3');
    const stack = stackOf(db([bind('/mnt/nas')], { placement: on('n1') }));
    const deploy = () => world.run((tx) => deployStack(tx, stack, 'test', { unheard: [world.node('n3')] }));
    expectRefused(world, deploy, 'n3 could not be asked whether the same program runs on it there');
    world.change('n3', { availability: 'drain' });
    expect(deploy().warnings.join()).not.toContain('could not be asked');
  });
});

describe('a deploy from another file', () => {
  const from = (host, file, more = {}) => ({
    host,
    files: [file],
    defaultName: 'docker',
    isNamedByFolder: true,
    ...more,
  });
  const [HERE, THERE] = [from('n1', '/srv/docker/compose.yaml'), from('n3', '/srv/docker/compose.yaml')];
  const project = (more = {}) => ({ ...db([volume('docker_data')], more), web: service() });
  const deploy = (world, services, source, more = {}) =>
    world.run((tx) => deployStack(tx, { ...stackOf(services, 'docker'), source, ...more }, 'test'));

  function deployed() {
    const world = new World();
    deploy(world, project(), HERE);
    return world.live(2000);
  }

  test.for([
    ['removes services', { app: service() }, 'remove docker_db and docker_web'],
    ['runs another image under a name', { ...project(), web: service({ image: 'nginx' }) }, 'take over docker_web'],
    ['changes a database', project({ environment: { POSTGRES_DB: 'other' } }), 'take over docker_db'],
    ['mounts its volume', { ...project(), app: service({ mounts: [volume('docker_data')] }) }, 'take over docker_app'],
  ])('that %s needs --force', ([, services, words]) => {
    for (const source of [THERE, from('n1', '/srv/docker/b.yml')])
      expect(() => deploy(deployed(), services, source)).toThrow(words);
  });

  test("is a renamed folder, or a service's full name, and a port that both want doesn't hide that", () => {
    const world = new World();
    const services = project({ ports: [{ target: 80, published: 80, protocol: 'tcp', mode: 'ingress' }] });
    deploy(world, services, { ...HERE, folderId: '7 1' });
    const renamed = from('n1', '/srv/new/compose.yaml', { defaultName: 'new', folderId: '7 1' });
    expect(() => deploy(world.live(2000), services, renamed, { name: 'new' })).toThrow('run "berth deploy docker"');
    expect(() => deploy(world, services, { ...HERE, isNamedByFolder: false }, { name: 'docker_db' })).toThrow(
      'use --only db',
    );
    expect(deploy(world, services, { ...renamed, isNamedByFolder: false }).warnings).toEqual([]);
    world.do(removeStack, 'docker').live(2000);
    expect(deploy(world, services, { ...renamed, defaultName: 'newer' }, { name: 'newer' }).warnings).toEqual([]);
  });

  test("can't mount the volumes of a project that was removed", () => {
    const world = deployed().do(removeStack, 'docker').live(2000);
    expect(() => deploy(world, project(), THERE)).toThrow('was deployed from /srv/docker/compose.yaml on n1');
    expect(deploy(world, project(), HERE).services).toHaveLength(2);
  });

  test.for([
    ['another checkout with a new tag', project({ image: 'postgres:17' }), THERE],
    [
      'another checkout that names the stack',
      project({ environment: { A: '1' } }),
      { ...THERE, isNamedByFolder: false },
    ],
    ['the same file with a service less', db([volume('docker_data')]), HERE],
    ['the same file with an override', { web: service() }, { ...HERE, files: [...HERE.files, '/srv/docker/prod.yml'] }],
  ])('is not %s', ([, services, source]) => {
    expect(deploy(deployed(), services, source).warnings).toEqual([]);
  });

  test("a service's name in the place of the stack's points to --only, which leaves the others alone", () => {
    const world = deployed();
    expect(() => deploy(world, project(), { ...HERE, isNamedByFolder: false }, { name: 'web' })).toThrow(
      'use --only web',
    );
    const { services } = deploy(world, { web: service({ image: 'box:2' }) }, HERE, { partial: true });
    expect([services, world.state.services.size]).toEqual([[{ name: 'docker_web', action: 'update' }], 2]);
    const needy = { app: service({ own: { dependsOn: [{ service: 'cache', condition: 'started' }] } }) };
    expect(() => deploy(world, needy, HERE, { partial: true })).toThrow('add --only cache');
  });
});

test("a library's reader doesn't leave it for a node whose disk is not mounted, until that shows the files", () => {
  const world = see(new World(), { '/mnt/films': 'files missing missing' })
    .deploy(db([bind('/mnt/films', { readOnly: true })]))
    .live(2000);
  drained(see(world, { '/mnt/films': 'unmounted unmounted missing' }));
  expect(world.up().map(({ node }) => node)).not.toContain('n2');
  expect(see(world, { '/mnt/films': 'unmounted files missing' }).live(5000).home()).toBe('n2');
});

test.each([
  [[], 'later one, on n2', 'n2'],
  [['node.hostname == n1'], 'earlier one, on n1', 'n1'],
])(
  'of two anonymous volumes that were left for a service, the constraints %j take the %s',
  (constraints, words, home) => {
    const world = new World();
    const stack = stackOf({ db: service({ placement: { constraints } }) });
    const left = ['n1', 'n2'].map((name, index) => ({
      ...{ volume: String(index).repeat(64), service: 'demo_db', target: '/data', sinceMs: index, isWritten: true },
      node: world.node(name),
    }));
    expect(takeoverRisks(world.state, stack, left)).toEqual([expect.stringContaining(words)]);
    world.run((tx) => takeOverVolumes(tx, stack, left));
    expect([...world.state.pins.tables.pin.values()]).toMatchObject([{ nodeName: home }]);
  },
);

test('a new service whose anonymous volume was moved to a host that has not joined is asked about', () => {
  const world = new World().inventory('n1', {});
  const mark = { role: 'superseded', peer: 'n9', atMs: 1 };
  world.run((tx) => recordVolumes(tx, world.node('n1').id, [{ name: HEX, driver: 'local', isLocal: true, mark }]));
  const old = { volume: HEX, service: 'demo_db', target: '/data', sinceMs: 1, isWritten: true, node: world.node('n1') };
  const risks = (left) => takeoverRisks(world.state, stackOf({ db: service() }), left);
  expect(risks([old])).toEqual([expect.stringContaining('was moved to n9, and n9 is not in the cluster')]);
  expect(risks([old, { ...old, node: world.node('n2') }])).toEqual([]);
});
