import { describe, expect, test } from 'vitest';
import { restartServices, rollBack } from '../../../../manager/core/commands/stacks.ts';
import { historyOf } from '../../../../manager/core/views/history.ts';
import { assignedContainer } from '../../../../manager/dispatcher/assigned-container.ts';
import { GiB, gpu, port, service, World } from '../../world.ts';

const images = (world) =>
  world
    .up()
    .map((task) => task.image)
    .sort();
const times = (count, image) => Array(count).fill(image);
const web = (keys, updateConfig = undefined, rollbackConfig = undefined) => ({
  web: service({ ...keys, own: { updateConfig, rollbackConfig } }),
});
const serving = (keys, world = new World()) => world.deploy(web(keys)).live(2000);

describe('6 replicas at 2 a node, on three nodes', () => {
  const keys = { replicas: 6, placement: { maxReplicasPerNode: 2 } };
  const withinCap = (world) => expect(Math.max(...Object.values(world.spread()))).toBeLessThanOrEqual(2);
  const away = [
    [
      'drained',
      (world) => world.change('n3', { availability: 'drain' }),
      (world) => world.change('n3', { availability: 'active' }),
    ],
    ['down', (world) => world.down('n3'), (world) => world.hello('n3')],
  ];

  describe.each(['stop-first', 'start-first'])('%s', (order) => {
    test.each(away)(
      'with one %s, the 4 are replaced, the deploy succeeds with a warning, and the 2 follow',
      (_name, leave, comeBack) => {
        const world = leave(serving(keys)).live(4000);
        world.deploy(web({ ...keys, image: 'box:2' }, { order })).live(8000, withinCap);
        expect(images(world)).toEqual(times(4, 'box:2'));
        expect(world.ps().filter((task) => task.state === 'pending')).toMatchObject([
          { image: 'box:2' },
          { image: 'box:2' },
        ]);
        expect(world.progress()).toMatchObject({
          verdict: 'converged',
          warnings: expect.arrayContaining([expect.stringContaining('2 tasks of 6 pending')]),
        });
        expect(images(comeBack(world).live(8000, withinCap))).toEqual(times(6, 'box:2'));
        expect(world.state.services.get('demo_web').updating).toBe(false);
      },
    );

    test('with one paused, all 6 are replaced in place', () => {
      const world = serving(keys).change('n3', { availability: 'pause' });
      world.deploy(web({ ...keys, image: 'box:2' }, { order })).live(8000, withinCap);
      expect([images(world), world.progress().verdict]).toEqual([times(6, 'box:2'), 'converged']);
    });
  });

  test('a first deploy that leaves 2 pending fails', () => {
    expect(new World(['n1', 'n2']).deploy(web(keys)).live(4000).progress().verdict).toBe('failed');
  });
});

describe('pacing', () => {
  test.each([
    [1, 1],
    [2, 2],
    [0, 5],
  ])('parallelism %i has %i slots waiting for their health check', (parallelism, count) => {
    const world = serving({ replicas: 5 })
      .deploy(web({ replicas: 5, image: 'slow' }, { parallelism }))
      .live(60_000);
    expect([world.starting().length, world.up().length]).toEqual([count, 5 - count]);
  });

  test('the delay comes before the next slot, and the monitor period runs beside it', () => {
    const world = serving({ replicas: 2 })
      .deploy(web({ replicas: 2, image: 'slow' }, { delayMs: 3000, monitorMs: 60_000 }))
      .settle()
      .passChecks();
    expect(world.live(2750).starting()).toHaveLength(0);
    expect(world.live(250).starting()).toHaveLength(1);
    expect(world.passChecks().live(59_000).progress().verdict).toBe('working');
    expect(world.live(1000).progress().verdict).toBe('converged');
  });

  test('ps shows one task for each slot, and the successors that wait only with --all', () => {
    const world = serving({ replicas: 3 })
      .deploy(web({ replicas: 3, image: 'slow' }))
      .settle();
    expect(world.ps().map((task) => task.image)).toEqual(['slow', 'box:1', 'box:1']);
    expect(world.ps('demo', true).filter((task) => task.desired === 'ready')).toHaveLength(2);
  });

  test('a task that never comes up fails the update at a deadline', () => {
    const world = serving({ replicas: 2 })
      .deploy(web({ replicas: 2, image: 'slow' }))
      .settle()
      .wait(611_000);
    expect(world.progress().services).toMatchObject([
      { verdict: 'failed', message: expect.stringContaining('was not up after') },
    ]);
  });

  test('a newer deploy supersedes one under way, and takes no second slot down', () => {
    const world = serving({ replicas: 3 })
      .deploy(web({ replicas: 3, image: 'slow' }))
      .settle();
    world
      .deploy(web({ replicas: 3, image: 'box:3' }))
      .live(8000, () => expect(world.up().length).toBeGreaterThanOrEqual(2));
    expect(images(world)).toEqual(times(3, 'box:3'));
  });
});

describe('start-first', () => {
  const roll = (keys, world, check) =>
    serving(keys, world)
      .deploy(web({ ...keys, image: 'box:2' }, { order: 'start-first' }))
      .live(8000, check);

  test('never has fewer tasks up than desired, nor more than one extra', () => {
    const world = roll({ replicas: 3 }, new World(), (now) => expect([3, 4]).toContain(now.up().length));
    expect([images(world), world.progress().warnings]).toEqual([times(3, 'box:2'), []]);
  });

  test('uses another node where a port is in the way', () => {
    const world = roll({ replicas: 2, ports: [port(80)] }, new World(), (now) =>
      expect([2, 3]).toContain(now.up().length),
    );
    expect([images(world), world.progress().warnings]).toEqual([times(2, 'box:2'), []]);
  });

  test.each([
    [{ ports: [port(80)] }, 'port 80/tcp'],
    [{ reservations: { memoryBytes: 5 * GiB } }, 'needs 5 GiB'],
    [{ placement: { maxReplicasPerNode: 1 } }, 'max_replicas_per_node'],
    [{ placement: { distinctHosts: 'service' } }, 'distinct_hosts'],
    [{ deviceRequests: [{ name: 'gpu', count: 1 }] }, 'needs 1 gpu'],
    [{ mounts: [{ type: 'volume', source: 'demo_data', target: '/d' }] }, 'demo_data takes one writer'],
  ])('goes stop-first for %j, and says so', (keys, obstacle) => {
    const world = roll(keys, new World([{ name: 'n1', devices: [gpu('A')] }]), (now) =>
      expect(now.up().length).toBeLessThanOrEqual(1),
    );
    expect(images(world)).toEqual(['box:2']);
    expect(world.progress()).toMatchObject({ verdict: 'converged', warnings: [expect.stringContaining(obstacle)] });
  });

  test.each(['crashing', 'broken'])('keeps every old task when the new one is %s', (image) => {
    const world = serving({ replicas: 3 }).deploy(web({ replicas: 3, image }, { order: 'start-first' }));
    expect(images(world.live(8000, () => expect(world.up()).toHaveLength(3)))).toEqual(times(3, 'box:1'));
    expect(world.ls().update.state).toBe('paused');
  });
});

describe('a release that fails', () => {
  const failing = (config, rollback = undefined) =>
    serving({ replicas: 4 })
      .deploy(web({ replicas: 4, image: 'crashing' }, config, rollback))
      .live(8000);

  test('is paused, names its task, and takes no further slot when it is deployed again', () => {
    const world = failing({});
    expect(world.progress().services).toMatchObject([
      {
        verdict: 'failed',
        message: expect.stringMatching(/^the update is paused: exited with code 1 \(on n\d\)$/),
        failingTaskId: expect.any(String),
      },
    ]);
    expect(images(world.deploy(web({ replicas: 4, image: 'crashing' })).live(8000))).toEqual(times(3, 'box:1'));
  });

  test('while paused, replaces a lost task by one of the release that it had', () => {
    const world = failing({});
    const [{ node }] = world.up();
    expect(images(world.down(node).settle())).toEqual(times(3, 'box:1'));
  });

  test.each([
    ['stop-first', 3],
    ['start-first', 4],
  ])('goes no further when its first task is seen running just before it exits: %s', (order, left) => {
    const world = serving({ replicas: 4 })
      .deploy(web({ replicas: 4, image: 'box:2' }, { order }))
      .live(1000);
    const [first] = world.up().filter((task) => task.image === 'box:2');
    expect(images(world.report(first.id, { state: 'running', crashes: 1 }).live(8000))).toEqual(times(left, 'box:1'));
  });

  test('is tolerated, up to max_failure_ratio, or always with continue', () => {
    expect(failing({ maxFailureRatio: 0.5 }).up()).toHaveLength(1);
    expect(failing({ failureAction: 'continue' }).ls()).toMatchObject({ running: 0, update: { state: 'completed' } });
  });

  test('counts a crash within the monitor period, and not one after it', () => {
    const crashAfter = (ms) => {
      const world = serving({})
        .deploy(web({ image: 'box:2' }, { monitorMs: 10_000 }))
        .live(ms);
      return world.report(world.ids()[0], { state: 'running', crashes: 1 }).ls().update.state;
    };
    expect([crashAfter(9000), crashAfter(11_000)]).toEqual(['paused', 'completed']);
  });

  test("is rolled back, keeping the untouched tasks and the failed one's container, and the deploy fails", () => {
    const world = serving({ replicas: 4 });
    const before = world.ids();
    world.deploy(web({ replicas: 4, image: 'crashing' }, { failureAction: 'rollback' })).live(8000);
    expect([images(world), world.ids().filter((id) => before.includes(id)).length]).toEqual([times(4, 'box:1'), 3]);
    const [row] = world.progress().services;
    expect(row).toMatchObject({
      verdict: 'failed',
      message: expect.stringContaining('the update was rolled back: exited with code 1'),
    });
    expect(world.state.tasks.get(row.failingTaskId).failed).toBe(true);
    expect(world.deploy(web({ replicas: 4 })).progress().verdict).toBe('converged');
  });

  test.each([[{ image: 'missing' }], [{ reservations: { cpus: 99 } }]])(
    'as %j is rolled back without a task being touched',
    (keys) => {
      const world = serving({ replicas: 2 });
      const before = world.ids();
      expect(
        world
          .deploy(web({ replicas: 2, ...keys }, { failureAction: 'rollback' }))
          .live(8000)
          .ids(),
      ).toEqual(before);
      expect(world.ls().update).toMatchObject({ kind: 'rollback', state: 'completed' });
    },
  );

  test('after another that failed is rolled back to the last good one', () => {
    const world = failing({})
      .deploy(web({ replicas: 4, image: 'broken' }, { failureAction: 'rollback' }))
      .live(12_000);
    expect(images(world)).toEqual(times(4, 'box:1'));
  });

  test('for lack of a node is blocked, and goes on by itself', () => {
    const world = serving({})
      .deploy(web({ image: 'box:2', placement: { constraints: ['node.labels.new == yes'] } }))
      .live(4000);
    expect([world.ls().update.state, world.progress().verdict]).toEqual(['blocked', 'failed']);
    expect(images(world.change('n2', { setLabels: { new: 'yes' } }).settle())).toEqual(['box:2']);
  });
});

describe('history', () => {
  const pinned = (digit) => ({
    web: { ...service(), task: { ...service().task, imageDigest: `sha256:${digit.repeat(64)}` } },
  });

  test('a change of labels or replicas alone keeps every task', () => {
    const world = serving({ replicas: 2 });
    const before = world.ids();
    expect(
      world
        .deploy({ web: service({ replicas: 3, own: { labels: { a: 'b' } } }) })
        .settle()
        .ids()
        .slice(0, 2),
    ).toEqual(before);
  });

  test('a tag that has moved is rolled out by its digest, but gaining a first digest restarts nothing', () => {
    const world = serving({});
    const before = world.ids();
    expect(world.deploy(pinned('a')).settle().ids()).toEqual(before);
    const [id] = world.deploy(pinned('b')).settle().ids();
    expect([id === before[0], assignedContainer(world.state.tasks.get(id)).container.image]).toEqual([
      false,
      `box:1@sha256:${'b'.repeat(64)}`,
    ]);
  });

  test('restart replaces the tasks, and the same file afterwards replaces none', () => {
    const world = serving({});
    const before = world.ids();
    const restarted = world.do(restartServices, ['demo_web']).live(8000).ids();
    expect(restarted).not.toEqual(before);
    expect(world.deploy(web({})).settle().ids()).toEqual(restarted);
  });

  test('a stack is rolled back whole, with the services that came and went', () => {
    const world = new World()
      .deploy({ web: service(), old: service() })
      .deploy({ web: service({ image: 'box:2' }), added: service() })
      .live(8000);
    world.do(rollBack, 'demo', undefined).live(8000);
    expect(world.up().map((task) => `${task.service} ${task.image}`)).toEqual(['demo_old box:1', 'demo_web box:1']);
    expect(
      historyOf(world.state, 0, 'demo').map(({ cause, services }) => [cause, services.map((row) => row.action)]),
    ).toEqual([
      ['deploy', ['create', 'create']],
      ['deploy', ['create', 'update', 'remove']],
      ['rollback', ['create', 'update', 'remove']],
    ]);
  });

  test('a service is rolled back alone, past a release that failed, and keeps its scale', () => {
    const world = serving({})
      .scale({ demo_web: 2 })
      .deploy(web({ image: 'crashing' }))
      .live(1000);
    world
      .deploy({ web: service({ image: 'box:3' }), db: service() })
      .live(8000)
      .do(rollBack, 'demo_web', undefined)
      .live(8000);
    expect(world.up().map((task) => task.image)).toEqual(['box:1', 'box:1', 'box:1']);
  });

  test('a deploy that a later one supersedes has failed', () => {
    const world = serving({}).deploy(web({ image: 'slow' }));
    const first = { stack: 'demo', since: world.applied.sequence };
    expect(world.settle().progress(first).verdict).toBe('working');
    const second = { stack: 'demo', since: world.deploy(web({ image: 'box:3' })).applied.sequence };
    expect([first, second].map((query) => world.live(8000).progress(query).verdict)).toEqual(['failed', 'converged']);
  });

  test('a release that failed under continue is passed over too', () => {
    const world = serving({})
      .deploy(web({ image: 'crashing' }, { failureAction: 'continue' }))
      .live(1000);
    expect(() => world.do(rollBack, 'demo', undefined).live(8000).do(rollBack, 'demo', undefined)).toThrow(
      'no earlier revision',
    );
  });

  test('a rollback after a restart that failed keeps the tasks that it never reached, and why tells of the pause', () => {
    const world = serving({ replicas: 2 });
    const before = world.ids();
    world
      .deploy(web({ replicas: 2, image: 'missing' }))
      .live(8000)
      .do(restartServices, ['demo_web'])
      .live(8000);
    expect(world.why().summary).toContain('the update is paused: no such image');
    expect(world.do(rollBack, 'demo', undefined).live(8000).ids()).toEqual(before);
  });

  test('a rollback does not undo a later scale', () => {
    const world = serving({ replicas: 2 })
      .deploy(web({ replicas: 2, image: 'box:2' }))
      .scale({ demo_web: 3 })
      .live(8000);
    expect(images(world.do(rollBack, 'demo_web', undefined).live(8000))).toEqual(times(3, 'box:1'));
  });

  test('there is no rollback from the first release, and history is bounded', () => {
    const world = serving({});
    expect(() => world.do(rollBack, 'demo', undefined)).toThrow('no earlier revision');
    for (let tag = 2; tag < 20; tag++) world.deploy(web({ image: `box:${tag}` }));
    expect(historyOf(world.state, 0, 'demo').map(({ revision }) => revision)).toEqual([
      10, 11, 12, 13, 14, 15, 16, 17, 18, 19,
    ]);
  });
});
