import { describe, expect, test } from 'vitest';
import { removeNode } from '../../../../manager/core/commands/nodes.ts';
import { rebalance } from '../../../../manager/core/commands/rebalance.ts';
import { planDrain, planRebalance } from '../../../../manager/core/plan/plan.ts';
import { fullSet } from '../../../../manager/dispatcher/assignments.ts';
import { port, service, World } from '../../world.ts';

const DATA = { mounts: [{ type: 'volume', source: 'demo_data', target: '/data' }] };
const moved = (before, world) => before.filter((id) => !world.ids().includes(id)).length;

describe('on_disconnect', () => {
  function lose(onDisconnect) {
    const world = new World().deploy({ web: service({ placement: { onDisconnect } }) }).settle();
    const [task] = world.ps();
    return { world: world.down(task.node), task };
  }

  test('wait makes no second copy, not even for an update, until the node is back or given up', () => {
    const { world, task } = lose('wait');
    world
      .deploy({ web: service({ image: 'box:2', placement: { onDisconnect: 'wait' } }) })
      .wait(86_400_000)
      .settle();
    expect(world.ps()).toMatchObject([{ id: task.id, reason: expect.stringContaining('on_disconnect waits for it') }]);
    expect(world.hello(task.node).settle().ps()).toMatchObject([{ node: task.node, image: 'box:2', up: true }]);
    expect(world.down(task.node).do(removeNode, task.node, false).settle().up()).toHaveLength(1);
  });

  test('stop starts another only when the agent has had the time to stop the first', () => {
    const { world, task } = lose('stop');
    expect(world.live(6500 + 10_000).ids()).toEqual([task.id]);
    expect(world.live(2000).ps()).toMatchObject([{ up: true, id: expect.not.stringMatching(task.id) }]);
  });

  test('either makes a drain stop before it starts', () => {
    const world = new World().deploy({ web: service({ placement: { onDisconnect: 'wait' } }) }).settle();
    world
      .change(world.ps()[0].node, { availability: 'drain' })
      .settle(() => expect(world.up().length).toBeLessThanOrEqual(1));
    expect(world.up()).toHaveLength(1);
  });

  test('agents are told what they may do alone', () => {
    const world = new World(['n1']).deploy({
      plain: service(),
      fenced: service({ placement: { onDisconnect: 'stop' } }),
      waits: service({ placement: { onDisconnect: 'wait' } }),
      each: service({ mode: 'global' }),
      tied: service({ placement: { constraints: ['node.hostname == n1'] } }),
      job: service({ mode: 'global-job' }),
    });
    const having = (flag) =>
      fullSet(world.state, world.node('n1').id)
        .tasks.filter((task) => task[flag])
        .map((task) => task.service)
        .sort();
    expect([having('fenced'), having('irreplaceable')]).toEqual([
      ['demo_fenced'],
      ['demo_each', 'demo_tied', 'demo_waits'],
    ]);
  });
});

test('a task that keeps crashing tries two other nodes, unless it has data', () => {
  const nodesTried = (keys) => {
    const world = new World(['n1', 'n2', 'n3', 'n4']).deploy({ web: service(keys) }).settle();
    const nodes = new Set();
    for (let round = 0; round < 5; round++) {
      nodes.add(world.ps()[0].node);
      world.report(world.ids()[0], { state: 'running', crashes: 5, containerId: 'c' }).live(1000);
    }
    return nodes.size;
  };
  expect([nodesTried({}), nodesTried(DATA)]).toEqual([3, 1]);
});

describe('a task with data', () => {
  function database() {
    const world = new World().deploy({ db: service(DATA) }).settle();
    return { world, dataNode: world.ps()[0].node };
  }

  test('fails where its data is, however often, and is fixed there', () => {
    const { world, dataNode } = database();
    world.deploy({ db: service({ ...DATA, image: 'broken' }) }).live(120_000);
    expect(new Set(world.ps('demo', true).flatMap((task) => task.node ?? []))).toEqual(new Set([dataNode]));
    expect(
      world
        .deploy({ db: service({ ...DATA, image: 'box:2' }) })
        .settle()
        .spread(),
    ).toEqual({ [dataNode]: 1 });
  });

  test('waits for room there, and says so', () => {
    const { world, dataNode } = database();
    world
      .hello(dataNode, { cpus: 1 })
      .deploy({ db: service({ ...DATA, reservations: { cpus: 2 } }) })
      .settle();
    expect(world.ls('demo_db').reason).toContain(
      `the volume demo_data is on ${dataNode}; ${dataNode}: needs 2 CPUs, 1 CPU free`,
    );
  });
});

test('a drain plan tells what would move and what has nowhere to go', () => {
  const world = new World()
    .deploy({ web: service({ replicas: 3 }), edge: service({ replicas: 3, ports: [port(80)] }) })
    .settle();
  const before = world.ids();
  const [edge, web] = planDrain(world.state, world.nowMs, 'n1').services;
  expect(edge).toMatchObject({
    stop: { n1: 1 },
    start: {},
    pending: 1,
    reason: expect.stringContaining('port already in use on 2 nodes'),
  });
  expect([web.stop, web.pending, world.ids()]).toEqual([{ n1: 1 }, 0, before]);
  expect(world.change('n1', { availability: 'drain' }).settle().spread('demo_web')).toEqual(web.placed);
});

describe('rebalance', () => {
  const lopsided = (services, first = ['n1', 'n2'], later = [{ name: 'n3' }]) =>
    later.reduce((world, node) => world.join(node), new World(first).deploy(services).settle());

  test('makes the fewest moves, one at a time, as its plan said, and then has nothing to do', () => {
    const world = lopsided({ web: service({ replicas: 6 }) });
    const before = world.ids();
    expect(planRebalance(world.state, world.nowMs, undefined).services).toMatchObject([
      { start: { n3: 2 }, stop: { n1: 1, n2: 1 } },
    ]);
    world.do(rebalance, undefined).live(6000, () => expect(world.up().length).toBeGreaterThanOrEqual(5));
    expect([world.spread(), moved(before, world), world.progress().verdict]).toEqual([
      { n1: 2, n2: 2, n3: 2 },
      2,
      'converged',
    ]);
    expect(world.do(rebalance, undefined).applied.services).toEqual([]);
  });

  test("starts first if the service's updates do", () => {
    const world = lopsided({ web: service({ replicas: 6, own: { updateConfig: { order: 'start-first' } } }) });
    world.do(rebalance, ['demo']).live(6000, () => expect(world.up().length).toBeGreaterThanOrEqual(6));
    expect(world.spread().n3).toBe(2);
  });

  test('spreads services of one replica too', () => {
    const one = service({ replicas: 1 });
    const world = lopsided({ a: one, b: one, c: one }, ['n1'], [{ name: 'n2' }, { name: 'n3' }]);
    expect(world.do(rebalance, undefined).settle().spread()).toEqual({ n1: 1, n2: 1, n3: 1 });
  });

  test('follows preferences, and goes only where tasks fit', () => {
    const rack = (name, value) => ({ name, labels: { rack: value } });
    const placement = { spreadOver: ['node.labels.rack'], constraints: ['node.name != n4'] };
    const world = lopsided(
      { web: service({ replicas: 4, placement }) },
      [rack('n1', 'a'), rack('n2', 'a')],
      [rack('n3', 'b'), rack('n4', 'c')],
    );
    expect(world.do(rebalance, undefined).settle().spread()).toEqual({ n1: 1, n2: 1, n3: 2 });
  });

  test('leaves a service with data where it is, and says so', () => {
    const world = lopsided({ db: service({ replicas: 4, ...DATA }) }).do(rebalance, undefined);
    expect(world.applied).toEqual({ services: [], warnings: [expect.stringContaining('writes to data')] });
  });
});
