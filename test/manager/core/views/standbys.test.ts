// What `ls`, `why`, plans and the dashboard's feed say of standbys.
import { expect, test } from 'vitest';
import { serviceTable } from '../../../../cli/output/views.ts';
import { removeNode } from '../../../../manager/core/commands/nodes.ts';
import { beginMove, finishMove } from '../../../../manager/core/commands/volumes/moves.ts';
import { putStandby, relocateStandby } from '../../../../manager/core/commands/volumes/standbys.ts';
import { planChange, planDrain } from '../../../../manager/core/plan/plan.ts';
import { deployedView } from '../../../../manager/core/views/export/stacks.ts';
import { Feed } from '../../../../manager/dashboard/feed.ts';
import { HELD_FOR_DATA, WAITS_FOR_LOST_DATA } from '../../../../shared/model/storage.ts';
import { bind, on, service, volume, World } from '../../world.ts';

const db = (own = { standby: {} }, more = {}) => service({ mounts: [volume('data')], own, ...more });
const standbyOf = (world) => world.state.volumes.standbyOf('demo_db');
const change = (world, fields) =>
  world.run((tx) => {
    putStandby(tx, { ...standbyOf(world), ...fields });
    return [...tx.state.journal];
  });
const copyNow = (world) =>
  change(world, { copy: { asOfMs: world.nowMs, pausedMs: 5, sentBytes: 1, sources: [{ name: 'data', bytes: 1 }] } });

/** The database runs on n1, and n2 joins afterwards. */
function running(services = { db: db() }) {
  const world = new World(['n1']).deploy(services).live(2000).join({ name: 'n2' });
  if (standbyOf(world)) world.run((tx) => relocateStandby(tx, standbyOf(world), world.node('n2').id));
  return world;
}

function begin(world, name, step) {
  const route = { fromNodeId: world.node('n1').id, toNodeId: world.node('n2').id };
  const staged = { kind: 'move', stagingId: 's', step, sources: [{ name, bytes: 1 }] };
  world.run((tx) =>
    beginMove(tx, { id: 'm', actor: 'test', volumes: [name], services: ['demo_db'], ...route, staged }),
  );
  return world.settle();
}

test('ls, inspect and why show the node, the lag and the problem', () => {
  const world = running({ db: db(), web: service() });
  const ls = (...names) =>
    serviceTable(
      names.map((name) => world.ls(name)),
      world.nowMs,
    ).join('\n');
  expect(ls('demo_web')).not.toContain('STANDBY');
  expect(ls('demo_db', 'demo_web')).toMatch(/STANDBY.*\n.*n2, no copy yet/);
  copyNow(world);
  change(world.wait(12_000), { problem: 'rsync is not installed' });
  expect(ls('demo_db')).toMatch(/n2, 12s behind\nThe standby of demo_db: rsync is not installed$/);
  expect(world.why('demo_db').notes).toContain('standby: n2, 12s behind; failover is manual; rsync is not installed');
  const { services } = deployedView(world.state, { of: 'demo' }, 'masked', world.nowMs);
  expect(services.map(({ standby }) => standby?.lagMs)).toEqual([12_000, undefined]);
  begin(world, 'data', 'copying');
  expect(ls('demo_db')).toContain('its data is being moved from n1 to n2: copying while the service runs');
});

test('a copy sends the dashboard one service, and a growing lag sends nothing', () => {
  const world = running({ db: db(), web: service() });
  copyNow(world);
  const feed = new Feed(world.down('n1').state);
  feed.next(world.nowMs);
  expect(feed.next(world.nowMs + 5000)).toBeUndefined();
  world.nowMs += 1000;
  for (const each of copyNow(world)) feed.noteChange(each);
  expect(feed.next(world.nowMs + 7)).toMatchObject({ nodes: [], tasks: [], services: [{ standby: { lagMs: 7 } }] });
});

const waysOut = (text) =>
  text.match(/"berth [a-z]+( [a-z]+)?\b(?!_)|sticky: false/g).map((way) => way.replace('"berth ', ''));

test.each([
  ['down', (world) => world.down('n1')],
  ['removed', (world) => world.down('n1').do(removeNode, 'n1', true)],
])('with its node %s, a failover is the first way out, or else a snapshot', (_name, lose) => {
  const world = running();
  copyNow(world);
  lose(world).live(70_000);
  expect(world.why('demo_db').fix).toMatch(/^"berth failover demo_db" goes to the standby's copy on n2/);
  expect(waysOut(world.ls('demo_db').reason)[0]).toBe('failover');
  const [saved, unsaved] = [running(), running({ db: db({ snapshot: false }) })];
  for (const each of [saved, unsaved])
    each.run(({ state }) => state.snapshots.tables.snapshotSettings.put({ repository: '/backups' }));
  expect(waysOut(lose(saved).live(70_000).ls('demo_db').reason)[0]).toBe('snapshot restore');
  expect(lose(unsaved).live(70_000).ls('demo_db').reason).not.toMatch(/snapshot|failover/);
});

test.for([
  ['neither', {}, false, null],
  ['snapshots', {}, true, ['snapshot restore']],
  ['no part in snapshots', { snapshot: false }, true, null],
  ['a standby and snapshots', { standby: {} }, true, ['failover', 'snapshot restore']],
])('for data that is gone, why offers only the copies that the service has: %s', ([, own, hasSnapshots, ways]) => {
  const world = running({ db: db(own) });
  if (own.standby) copyNow(world);
  if (hasSnapshots) world.run(({ state }) => state.snapshots.tables.snapshotSettings.put({ repository: '/backups' }));
  const reason = `${HELD_FOR_DATA}: on n1, the volume data is gone; ${WAITS_FOR_LOST_DATA}`;
  const { fix } = world.report(world.up()[0].id, { state: 'running', up: false, reason }).why('demo_db');
  if (ways) expect(waysOut(fix)).toEqual(ways);
  else expect(fix).toBe('put the data back; Berth knows of no other copy');
});

test("a drain's plan switches a service to its standby, and points others to --with-data", () => {
  const world = running({ db: db(), files: service({ mounts: [volume('files')], own: { together: false } }) });
  const plans = [
    planDrain(world.state, world.nowMs, 'n1'),
    planChange(world.state, world.nowMs, { action: 'node', name: 'n1', availability: 'drain' }),
  ];
  for (const plan of plans)
    expect(plan).toMatchObject({
      warnings: [],
      services: [
        {
          stop: { n1: 1 },
          start: { n2: 1 },
          pending: 0,
          reason: expect.stringContaining('switches to its standby on n2'),
        },
        { pending: 1, reason: expect.stringContaining('"berth node drain n1 --with-data"') },
      ],
    });
  expect([world.home(), world.ls('demo_db').move]).toEqual(['n1', null]);
  expect(planDrain(world.down('n2').state, world.nowMs, 'n1').warnings).toEqual([
    "demo_db can't switch to its standby: n2, the standby of demo_db, is not answering",
  ]);
});

test("a node's removal names --with-data, and the copy that stays on it", () => {
  const world = running();
  expect(() => world.do(removeNode, 'n1', false)).toThrow(
    'drain it first, with --with-data for the volume data of demo_db',
  );
  const { stagingId } = standbyOf(world);
  const events = [...world.do(removeNode, 'n2', false).state.events.values()];
  expect(events.find(({ type }) => type === 'node.removed').message).toContain(`berth-staging-${stagingId}`);
  world.change('n1', { availability: 'drain' }).live(2000);
  expect(() => world.do(removeNode, 'n1', false)).toThrow('"berth node drain n1 --with-data"');
});

const AUTO = { standby: { failover: 'auto' } };
const managing = (world, name) => world.run(({ state }) => state.nodes.put({ ...world.node(name), role: 'manager' }));

test.each([
  [['n1', 'n2'], service({ own: { standby: {} } }), /nothing to copy/],
  [['n1'], db(), /no second node could run it/],
  [['n1', 'n2'], db(AUTO, { placement: on('n2') }), /no second node could run it/],
  [['n1', { name: 'n2', version: '0.9.0' }], db(), /needs agent 0\.10\.0 .* upgrade n2$/],
  [['n1', 'n2'], db(AUTO), /manager's host, n1, so losing that machine stops the service/],
  [['n1', 'n2'], db(), /^$/],
  [['n1', 'n2', 'n3'], db(AUTO), /^$/],
])('a plan and a deploy warn of a standby that would not work as asked (%#)', (nodes, spec, warning) => {
  const world = new World(nodes);
  managing(world, 'n1');
  expect(world.plan({ db: spec }).warnings.join()).toMatch(warning);
  expect(world.deploy({ db: spec }).applied.warnings.join()).toMatch(warning);
});

test.each([
  ['n1', "runs on the manager's host, n1"],
  ['n2', "its standby can only be on the manager's host, n2"],
])('with the manager on %s, asking for failover: auto warns, and recreates nothing', (manager, warning) => {
  const world = running({ db: db({}), web: service() });
  managing(world, manager);
  const before = world.ids();
  world.deploy({ db: db({ ...AUTO, snapshot: { method: 'stop' } }), web: service() });
  expect(world.applied.warnings).toEqual([expect.stringContaining(warning)]);
  expect(world.live(5000).ids()).toEqual(before);
  expect(world.why('demo_db').notes[0]).toContain('demo_db and demo_web stay together');
});

test("a deploy says when the project's folder that a service binds is another node's", () => {
  const world = new World(['n1', 'n2']);
  const spec = service({ mounts: [bind('/srv/app/db')], placement: { projectNodeId: world.node('n1').id } });
  expect(world.deploy({ db: spec }).live(2000).applied.warnings).toEqual([]);
  begin(world, '/srv/app/db', 'placing').run((tx) => finishMove(tx, 'm', { copiedBytes: 1, warnings: [] }));
  expect(world.live(2000).home()).toBe('n2');
  expect(world.deploy({ db: spec }).applied.warnings).toEqual([
    expect.stringMatching(/project's folder on n2.*edits in the folder on n1 don't reach it/),
  ]);
});

test('a copy that has outlasted its standby key is offered with the step that a failover needs', () => {
  const world = running();
  copyNow(world);
  world
    .down('n1')
    .deploy({ db: db({}) })
    .live(70_000);
  expect(world.why('demo_db').fix).toMatch(/^once it is deployed with x-berth.standby again, "berth failover demo_db"/);
});
