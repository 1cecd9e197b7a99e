import { expect, test } from 'vitest';
import { removeNode } from '../../../../manager/core/commands/nodes.ts';
import { restartServices } from '../../../../manager/core/commands/stacks.ts';
import { nextRunMs } from '../../../../shared/model/cron.ts';
import { service, World } from '../../world.ts';

const MINUTE = 60_000;
const job = (keys = {}, schedule = undefined) => ({
  web: service({ mode: 'replicated-job', image: 'done', ...keys, own: { schedule } }),
});
const starts = (world) =>
  [...world.state.events.values()].filter(({ type }) => type === 'job.started').map(({ time }) => time);

function at(time, nodes = undefined) {
  const world = new World(nodes);
  world.nowMs = Date.parse(time);
  return world;
}

function minutes(world, count) {
  for (let minute = 0; minute < count; minute++) world.wait(MINUTE).settle();
  return world;
}

test('a job converges when it has completed, and runs again only for a change or a restart', () => {
  const world = new World().deploy(job({ replicas: 2, image: 'box:1' })).live(2000);
  expect(world.progress().verdict).toBe('working');
  for (const id of world.ids()) world.report(id, { state: 'complete' });
  expect([world.progress().verdict, world.ls().job]).toMatchObject([
    'converged',
    { completed: 2, lastResult: 'complete' },
  ]);
  expect(starts(world.deploy(job({ replicas: 2, image: 'box:1' })).settle())).toHaveLength(1);
  expect(starts(world.deploy(job()).settle().do(restartServices, ['demo_web']).settle())).toHaveLength(3);
  expect(world.ps().map((task) => [task.slot, task.state])).toEqual([
    [1, 'complete'],
    [2, 'complete'],
  ]);
});

test('a job that fails says so, and is retried by a deploy', () => {
  const world = new World().deploy(job({ image: 'box:1' })).settle();
  expect(world.state.tasks.get(world.ids()[0]).spec.container.restart).toEqual({
    condition: 'on-failure',
    maxAttempts: 3,
  });
  world.report(world.ids()[0], { state: 'failed', reason: 'exited with code 2' });
  expect([world.progress().verdict, world.ls().job.lastResult]).toEqual(['failed', 'failed']);
  world
    .deploy(job({ image: 'box:1' }))
    .settle()
    .report(world.ids()[0], { state: 'complete' });
  expect([world.progress().verdict, world.ls().job.lastResult]).toEqual(['converged', 'complete']);
});

test('a global job runs once on each node, also on a later one, and not again after a drain', () => {
  const world = new World()
    .deploy(job({ mode: 'global-job' }))
    .settle()
    .join({ name: 'n4' })
    .settle();
  const done = world.ids();
  expect(world.ps().map((task) => `${task.node} ${task.state}`)).toEqual(
    ['n1', 'n2', 'n3', 'n4'].map((node) => `${node} complete`),
  );
  expect(world.change('n1', { availability: 'drain' }).change('n1', { availability: 'active' }).settle().ids()).toEqual(
    done,
  );
});

test.each(['replicated-job', 'replicated'])(
  'a %s task that has completed is not run again when its node is removed',
  (mode) => {
    const world = new World().deploy(job({ mode })).settle();
    const [{ id, node }] = world.ps();
    expect(world.do(removeNode, node, true).settle().ids()).toEqual([id]);
  },
);

test('a scheduled job converges at once, and runs at its times', () => {
  const world = at('2026-01-01T00:00:30Z').deploy(job({}, { cron: '*/5 * * * *' }));
  expect([world.progress().verdict, world.ps(), world.ls().job.nextRunAt]).toEqual([
    'converged',
    [],
    '2026-01-01T00:05:00.000Z',
  ]);
  expect(starts(minutes(world, 11))).toEqual(['2026-01-01T00:05:00.000Z', '2026-01-01T00:10:00.000Z']);
  expect(minutes(world, 500).state.tasks.size).toBeLessThanOrEqual(21);
});

test('a job that is scaled up runs only the replicas that are added, and from 0 that is all of them', () => {
  const world = new World().deploy(job({ replicas: 2 })).settle();
  const first = world.ids();
  expect(world.scale({ demo_web: 3 }).settle().ids()).toEqual([...first, expect.any(String)]);
  const again = world.scale({ demo_web: 0 }).settle().scale({ demo_web: 2 }).settle().ps();
  expect(again.filter(({ id, state }) => state === 'complete' && !first.includes(id))).toHaveLength(2);
});

test('a global job that fails at once on a node that joins later has failed', () => {
  const world = new World(['n1']).deploy(job({ mode: 'global-job' })).settle();
  world.join({ name: 'n2' }).report(world.ps().find(({ node }) => node === 'n2').id, { state: 'failed' });
  expect(world.state.services.get('demo_web').job.last.result).toBe('failed');
});

test('deploying a job again, unchanged, writes nothing', () => {
  expect(new World().deploy(job()).settle().deploy(job()).writes).toBe(0);
});

test('runs that were missed come to one, and a clock that is set back repeats none', () => {
  const world = at('2026-01-01T00:00:30Z').deploy(job({}, { cron: '0 * * * *' }));
  const restartAt = (time) => {
    world.nowMs = Date.parse(time);
    world.wakes.clear();
    world.run((tx) => tx.work.addEverything(tx.state));
    return starts(world.settle());
  };
  expect(restartAt('2026-01-01T05:00:10Z')).toHaveLength(1);
  expect(restartAt('2026-01-01T05:00:20Z')).toHaveLength(1);
  restartAt('2026-01-01T04:59:00Z');
  expect(starts(minutes(world, 30))).toHaveLength(1);
});

test.each([
  ['skip', 1, 1],
  ['replace', 3, 1],
  ['allow', 3, 3],
])('overlap %s begins %i runs in three due times, and has %i going', (overlap, begun, going) => {
  const world = at('2026-01-01T00:00:30Z').deploy(job({ image: 'box:1' }, { cron: '* * * * *', overlap }));
  for (let minute = 0; minute < 3; minute++)
    world.wait(MINUTE).settle(() => expect(world.up().length).toBeLessThanOrEqual(going));
  expect([starts(world).length, world.up().length]).toEqual([begun, going]);
});

test('a run that cannot be placed does not make the later ones be skipped', () => {
  const world = minutes(at('2026-01-01T00:00:30Z', []).deploy(job({}, { cron: '* * * * *' })), 2);
  expect([starts(world).length, world.ls().job.lastResult]).toEqual([2, 'failed']);
});

test.each([
  ['skipped', '2026-03-28T00:00:00Z', ['03-28T01:30', '03-29T01:30', '03-30T00:30']],
  ['repeated', '2026-10-24T00:00:00Z', ['10-24T00:30', '10-25T00:30', '10-26T01:30']],
])('a time of day that is %s by daylight saving comes exactly once', (_name, from, expected) => {
  const schedule = { cron: '30 2 * * *', timezone: 'Europe/Berlin' };
  // Asked at once, as after a punctual run, and some time later, as after a late one.
  for (const lateMs of [0, 20 * MINUTE, 45 * MINUTE]) {
    let nowMs = Date.parse(from);
    const due = expected.map(() => {
      nowMs = nextRunMs(schedule, nowMs) + lateMs;
      return new Date(nowMs - lateMs).toISOString().slice(5, 16);
    });
    expect(due).toEqual(expected);
  }
});
