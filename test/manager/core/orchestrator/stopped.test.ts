import { expect, test } from 'vitest';
import { restartServices, rollBack, startServices, stopServices } from '../../../../manager/core/commands/stacks.ts';
import { revisionsOf } from '../../../../manager/core/orchestrator/revisions.ts';
import { service, volume, World } from '../../world.ts';

const MINUTE = 60_000;
const needs = (name, condition = 'started') => ({ dependsOn: [{ service: name, condition }] });
const stopped = (services, names = ['demo']) =>
  new World().deploy(services).live(6000).do(stopServices, names).live(2000);
const starts = (world) => [...world.state.events.values()].filter(({ type }) => type === 'job.started').length;

test.each(['replicated', 'global'])('a %s service stops, says so everywhere, and starts as it was', (mode) => {
  const world = stopped({ web: service({ mode, replicas: mode === 'global' ? undefined : 3 }) });
  expect(world.up()).toEqual([]);
  expect(world.ls()).toMatchObject({ stopped: true, running: 0 });
  expect(JSON.stringify(world.why())).toContain('berth start demo_web');
  expect(world.progress().verdict).toBe('converged');
  expect(world.do(startServices, ['demo']).live(6000).spread()).toEqual({ n1: 1, n2: 1, n3: 1 });
  expect(world.ls().stopped).toBeFalsy();
});

test.each([
  ['a deploy of a change', (world) => world.deploy({ web: service({ image: 'box:2' }) })],
  ['a restart', (world) => world.do(restartServices, ['demo'])],
  ['scaling', (world) => world.scale({ demo_web: 4 })],
  ['a lost node', (world) => world.down('n1')],
  ['a drain', (world) => world.change('n1', { availability: 'drain' })],
  ['a new node', (world) => world.join({ name: 'n4' })],
  [
    'a rollback',
    (world) =>
      world
        .deploy({ web: service({ image: 'box:2' }) })
        .live(6000)
        .do(rollBack, 'demo', 1),
  ],
])('%s starts nothing that is stopped', (_name, change) => {
  const world = stopped({ web: service() });
  change(world).live(20_000, () => expect(world.up()).toEqual([]));
  expect(world.ls().stopped).toBe(true);
  expect(world.do(startServices, ['demo_web']).live(20_000).progress().verdict).toBe('converged');
  expect(world.up()).not.toEqual([]);
});

test('a stop in the middle of an update ends every task, and the start runs the new release', () => {
  const world = new World().deploy({ web: service({ replicas: 3 }) }).live(6000);
  world.deploy({ web: service({ replicas: 3, image: 'slow' }) }).settle();
  expect(
    world
      .do(stopServices, ['demo'])
      .live(30 * MINUTE)
      .up(),
  ).toEqual([]);
  world.do(startServices, ['demo']).live(1000).passChecks().live(20_000);
  expect(world.up().map(({ image }) => image)).toEqual(['slow', 'slow', 'slow']);
});

test('a database starts again with its data, and waits while that node is away', () => {
  const db = { db: service({ mounts: [volume('demo_data')] }) };
  const world = new World().deploy(db).live(6000);
  const home = world.home();
  world.do(stopServices, ['demo']).live(2000).down(home).do(startServices, ['demo']).live(MINUTE);
  expect(world.up()).toEqual([]);
  expect(world.hello(home).live(6000).home()).toBe(home);
});

test('a stack stops its dependents first, and starts them last', () => {
  const world = new World().deploy({ web: service({ own: needs('db') }), db: service() }).live(6000);
  const inOrder = () => expect(world.up().map(({ service }) => service)).not.toEqual(['demo_web']);
  world.do(stopServices, ['demo']).live(2000, inOrder);
  expect(world.up()).toEqual([]);
  world.do(startServices, ['demo']).live(6000, inOrder);
  expect(world.up()).toHaveLength(2);
});

test('a service that is started without what it depends on gets a warning', () => {
  const world = stopped({ web: service({ own: needs('db') }), db: service() });
  expect(world.do(startServices, ['demo_web']).applied.warnings).toEqual([
    expect.stringMatching(/demo_web depends on demo_db.*berth start demo_db/),
  ]);
});

test('a start runs no completed job again, and makes up for no scheduled run', () => {
  const world = stopped({
    migrate: service({ mode: 'replicated-job', image: 'done' }),
    backup: service({ mode: 'replicated-job', image: 'done', own: { schedule: { cron: '0 * * * *' } } }),
  });
  const before = starts(world);
  world
    .wait(180 * MINUTE)
    .settle()
    .do(startServices, ['demo'])
    .live(6000);
  expect(starts(world)).toBe(before);
  expect(starts(world.wait(60 * MINUTE).settle())).toBe(before + 1);
});

test('a name that is both a stack and a service is refused until its kind is given', () => {
  const world = new World().deploy({ web: service() }, 'shop').deploy({ app: service() }, 'shop_web').live(6000);
  expect(() => world.do(stopServices, ['shop_web'])).toThrow(/stack\/shop_web.*service\/shop_web/);
  world.do(stopServices, ['stack/shop_web']).live(2000);
  expect(world.up().map(({ service }) => service)).toEqual(['shop_web']);
});

test('a restart that a stop interrupts is not said to have finished', () => {
  const world = new World().deploy({ web: service({ replicas: 3 }) }).live(6000);
  world.do(restartServices, ['demo']).do(stopServices, ['demo']).live(20_000);
  expect([...world.state.events.values()].map(({ type }) => type)).not.toContain('update.completed');
  expect(world.progress().verdict).toBe('converged');
});

test('a restart of pending tasks marks no revision as failed, while a deploy that gives their release up does', () => {
  const world = new World().deploy({ web: service({ reservations: { cpus: 99 } }) }).live(6000);
  const failed = () => revisionsOf(world.state, 'demo').map((revision) => revision.failed);
  world.do(restartServices, ['demo']).live(6000);
  expect(failed()).toEqual([[], []]);
  world.deploy({ web: service() }).live(6000);
  expect(failed().slice(1)).toEqual([['web'], []]);
});

test('a start is judged by its own tasks, and not by an update that was paused before the stop', () => {
  const world = new World()
    .deploy({ web: service() })
    .live(6000)
    .deploy({ web: service({ image: 'slow' }) })
    .live(1000);
  world.report(world.ids().at(-1), { state: 'failed', up: false, exitCode: 1 });
  expect(world.live(1000).ls().update.state).toBe('paused');
  world.do(stopServices, ['demo']).live(2000).do(startServices, ['demo']).live(1000);
  expect(world.progress().verdict).toBe('working');
  world.passChecks();
  expect(world.live(6000).progress().verdict).toBe('converged');
});

test('a release whose update was paused can still be rolled back after a stop and a start', () => {
  const world = new World()
    .deploy({ web: service({ replicas: 3 }) })
    .live(6000)
    .deploy({ web: service({ replicas: 3, image: 'broken' }) })
    .live(8000);
  world.do(stopServices, ['demo']).live(2000).do(startServices, ['demo']).live(8000);
  expect(world.progress().verdict).toBe('failed');
  world.do(rollBack, 'demo', undefined).live(30_000);
  expect(world.up().map(({ image }) => image)).toEqual(['box:1', 'box:1', 'box:1']);
});
