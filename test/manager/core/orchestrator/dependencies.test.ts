import { expect, test } from 'vitest';
import { restartServices, rollBack } from '../../../../manager/core/commands/stacks.ts';
import { ENGINE_PATIENCE_MS } from '../../../../manager/core/state/queries.ts';
import { on, service, World } from '../../world.ts';

const after = (name, condition, more = {}, container = {}) =>
  service({ ...container, own: { dependsOn: [{ service: name, condition, ...more }] } });
const images = (world, name) => world.up(name).map((task) => task.image);
const rowOf = (world, name) => world.progress().services.find((row) => row.name === name);

test('a task waits for a healthy dependency with its image at hand, says so, and then starts', () => {
  const world = new World().deploy({ web: after('db', 'healthy'), db: service({ image: 'slow' }) }).live(5000);
  expect(world.ps('demo_web')).toMatchObject([{ desired: 'ready', state: 'assigned' }]);
  expect(rowOf(world, 'demo_web')).toMatchObject({ verdict: 'working', message: 'waiting for demo_db to be healthy' });
  expect(world.passChecks().live(2000).progress().verdict).toBe('converged');
});

test('"started" needs no health, but a container that was started', () => {
  const world = new World().deploy({ web: after('db', 'started'), db: service({ image: 'slow' }) }).settle();
  expect(world.up('demo_web')).toEqual([]);
  world.report(world.ids('demo_db')[0], { state: 'starting', prepared: true, started: true }).settle();
  expect(world.up('demo_web')).toHaveLength(1);
});

test.each(['replicated', 'replicated-job', 'global', 'global-job'])(
  'completion of a %s service is awaited in all of its slots, and it is not restarted after success',
  (mode) => {
    const world = new World().deploy({
      web: after('init', 'completed'),
      init: service({ image: 'slow', mode, replicas: 3 }),
    });
    const tasks = world.settle().ps('demo_init');
    expect(world.state.services.get('demo_init').spec.container.restart.condition).toBe('on-failure');
    const counts = tasks.map(({ id }) => world.report(id, { state: 'complete' }).settle().up('demo_web').length);
    expect(counts).toEqual([0, 0, 1]);
  },
);

test('a global job is awaited on a node whose engine is briefly away, until that node counts as lost', () => {
  const world = new World(['n1', 'n2']).deploy({
    web: after('init', 'completed', {}, { placement: on('n1') }),
    init: service({ image: 'slow', mode: 'global-job' }),
  });
  world.settle().hello('n2', { engine: { reachable: false } });
  world.report(world.ps('demo_init').find(({ node }) => node === 'n1').id, { state: 'complete' });
  expect(
    world
      .wait(ENGINE_PATIENCE_MS - 1)
      .settle()
      .up('demo_web'),
  ).toEqual([]);
  expect(world.wait(1).settle().up('demo_web')).toHaveLength(1);
});

test('a failed migration leaves the old release serving and fails the deploy, and a fixed one lets it go on', () => {
  const stack = (migration, image) => ({
    web: after('migrate', 'completed', {}, { image, replicas: 2 }),
    migrate: service({ image: migration, command: [image] }),
  });
  const world = new World().deploy(stack('done', 'v1')).live(2000);
  world.deploy(stack('missing', 'v2')).live(20_000);
  expect([images(world, 'demo_web'), world.ls().update.state]).toEqual([['v1', 'v1'], 'blocked']);
  expect(world.progress().verdict).toBe('failed');
  expect(rowOf(world, 'demo_web').message).toMatch(/^waiting for demo_migrate to complete, which it won't/);
  world.deploy(stack('done', 'v2')).live(20_000);
  expect([images(world, 'demo_web'), world.progress().verdict]).toEqual([['v2', 'v2'], 'converged']);
});

test('a failure is passed along a chain, so that no deploy waits for ever', () => {
  const world = new World().deploy({
    a: after('b', 'started'),
    b: after('c', 'healthy'),
    c: service({ image: 'missing' }),
  });
  expect(world.live(20_000).progress().services).toMatchObject(Array(3).fill({ verdict: 'failed' }));
});

test.each([
  ['is optional and fails', { web: after('db', 'healthy', { optional: true }), db: service({ image: 'missing' }) }],
  ['is not deployed', { web: after('db', 'healthy', { optional: true }) }],
  ['has no replica', { web: after('db', 'completed'), db: service({ replicas: 0 }) }],
])('a dependency that %s is not waited for', (_what, stack) => {
  expect(new World().deploy(stack).live(20_000).up('demo_web')).toHaveLength(1);
});

test('a replacement waits while the node of its dependency is down, and starts when that is back', () => {
  const db = service({ placement: { constraints: ['node.name == n1'] } });
  const web = { ...after('db', 'healthy'), replicas: 1 };
  const world = new World().deploy({ web, db }).settle().down('n1').scale({ demo_web: 3 }).live(2000);
  expect(world.ps('demo_web').filter(({ desired }) => desired === 'ready').length).toBeGreaterThanOrEqual(2);
  expect(world.hello('n1').live(2000).up('demo_web')).toHaveLength(3);
});

test('the tasks of a paused update do for a new replica', () => {
  const stack = (image) => ({ web: after('db', 'healthy'), db: service({ image, replicas: 2 }) });
  const world = new World().deploy(stack('v1')).live(2000).deploy(stack('crashing')).live(5000);
  expect(world.ls('demo_db').update.state).toBe('paused');
  expect(world.scale({ demo_web: 2 }).settle().up('demo_web')).toHaveLength(2);
});

test('restart: true follows a new release and a restart of the dependency, once each', () => {
  const stack = (image) => ({ web: after('db', 'healthy', { restart: true }), db: service({ image }) });
  const world = new World().deploy(stack('v1')).live(2000);
  const seen = [world.ids('demo_web')[0]];
  for (const change of [
    () => world.deploy(stack('v2')),
    () => world.deploy(stack('v2')),
    () => world.do(restartServices, ['demo_db']),
  ]) {
    seen.push(change().live(10_000).ids('demo_web')[0]);
  }
  expect(seen.map((id) => seen.indexOf(id))).toEqual([0, 1, 1, 3]);
});

test('a rollback of one service that would close a cycle is refused', () => {
  const world = new World().deploy({ a: after('b', 'started'), b: service() }).settle();
  world.deploy({ a: service(), b: after('a', 'started') }).settle();
  expect(() => world.do(rollBack, 'demo_a', undefined)).toThrow('in a cycle: demo_a, demo_b');
});

test('a plan places the services that will have to wait', () => {
  const plan = new World(['n1']).plan({ web: after('db', 'healthy'), db: service() });
  expect(plan.services).toMatchObject(Array(2).fill({ placed: { n1: 1 }, pending: 0 }));
});
