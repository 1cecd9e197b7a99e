import fc from 'fast-check';
import { expect, test } from 'vitest';
import { removeNode } from '../../../manager/core/commands/nodes.ts';
import { deployStack } from '../../../manager/core/commands/stacks.ts';
import { decide } from '../../../manager/core/decide.ts';
import { planDrain } from '../../../manager/core/plan/plan.ts';
import { ENGINE_PATIENCE_MS } from '../../../manager/core/state/queries.ts';
import { Transaction } from '../../../manager/core/state/transaction.ts';
import { nodeViews } from '../../../manager/core/views/nodes.ts';
import { GiB, port, service, stackOf, World } from '../world.ts';

const node = fc.constantFrom('n1', 'n2', 'n3');
const spec = fc
  .record({
    mode: fc.constantFrom('replicated', 'replicated', 'replicated', 'global', 'global', 'replicated-job', 'global-job'),
    replicas: fc.nat(6),
    image: fc.constantFrom('box:1', 'box:2', 'box:3', 'missing', 'broken', 'done'),
    reservations: fc.record({ memoryBytes: fc.constantFrom(0, GiB, 3 * GiB, 5 * GiB) }),
    ports: fc.constantFrom([], [port(80)]),
    placement: fc.constantFrom({}, { constraints: ['node.hostname != n1'] }),
  })
  .map(service);
const dependent = fc
  .tuple(spec, fc.constantFrom(undefined, undefined, 'healthy', 'completed'))
  .map(([own, condition]) => ({ ...own, dependsOn: condition && [{ service: 'b', condition }] }));
const step = fc.oneof(
  fc.tuple(fc.constantFrom('deploy', 'deploy', 'plan'), fc.record({ a: dependent, b: spec })),
  fc.tuple(fc.constant('hello'), node, fc.record({ engine: fc.record({ reachable: fc.boolean() }) })),
  fc.tuple(fc.constant('wait'), fc.constant(ENGINE_PATIENCE_MS)),
  fc.tuple(fc.constantFrom('down', 'hello', 'silence'), node),
  fc.tuple(fc.constant('change'), node, fc.record({ availability: fc.constantFrom('active', 'pause', 'drain') })),
  fc.tuple(fc.constant('live'), fc.nat(2000)),
  fc.tuple(fc.constant('oneReport'), fc.nat()),
  fc.tuple(fc.constant('oneReport'), fc.nat()),
);

/** Counted from the tasks themselves, not from the ledger that the scheduler reads. */
function expectNoOvercommit({ state }) {
  for (const { id } of state.nodes.values()) {
    const mayRun = [...state.tasks.values()].filter(
      (task) =>
        task.nodeId === id &&
        task.desired !== 'ready' &&
        ['assigned', 'starting', 'running'].includes(task.status.state),
    );
    const containers = mayRun.map((task) => task.spec.container);
    expect(containers.reduce((sum, { reservations }) => sum + (reservations?.memoryBytes ?? 0), 0)).toBeLessThanOrEqual(
      8 * GiB,
    );
    expect(containers.flatMap(({ ports = [] }) => ports).length).toBeLessThanOrEqual(1);
  }
}

test('whatever happens, no node is overcommitted, nothing is overlooked, and a good release then converges', () => {
  const property = fc.property(fc.array(step, { maxLength: 40, size: 'max' }), (steps) => {
    const world = new World();
    for (const [name, ...args] of steps) {
      const speaking = [...world.state.tasks.values()].filter((task) => world.nextReport(task));
      const task = name === 'oneReport' && speaking[args[0] % speaking.length];
      if (name === 'live') world.live(args[0], expectNoOvercommit);
      else if (name !== 'oneReport') world[name](...args);
      else if (task) world.report(task.id, world.nextReport(task));
      expectNoOvercommit(world);
      world.run((tx) => tx.work.addEverything(tx.state));
      expect(world.writes).toBe(0);
    }
    for (const name of ['n1', 'n2', 'n3'])
      world.hello(name, { engine: { reachable: true } }).change(name, { availability: 'active' });
    world
      .deploy({ a: service({ replicas: 4, image: 'good' }), b: service({ mode: 'global', image: 'good' }) })
      .live(8000);
    expect(world.up().map((task) => task.image)).toEqual(Array(7).fill('good'));
    expect(world.progress().verdict).toBe('converged');
    expect(nodeViews(world.state).reduce((sum, view) => sum + view.tasks, 0)).toBe(7);
  });
  fc.assert(property, { seed: 1, numRuns: 150 });
});

test('undoing a transaction restores every index', () => {
  const world = new World().deploy({ web: service({ replicas: 4, reservations: { cpus: 1 } }) }).settle();
  const snapshot = () => ({
    tasks: world.ps(undefined, true),
    nodes: nodeViews(world.state),
    specs: world.state.specs.size,
  });
  const before = snapshot();
  const tx = new Transaction(world.state, world.nowMs, world.random);
  deployStack(tx, stackOf({ web: service({ replicas: 9, image: 'box:2' }), db: service() }), 'test');
  decide(tx);
  expect(snapshot()).not.toEqual(before);
  world.state.rollBack(0);
  expect(snapshot()).toEqual(before);
});

test('plans that are made in the middle of an update leave no trace in it', () => {
  const eventsWith = (afterEach) => {
    const world = new World().deploy({ web: service({ replicas: 6 }) }).settle();
    world.deploy({ web: service({ replicas: 6, image: 'box:2' }) }).live(10_000, afterEach);
    return [...world.state.events.values()].map(({ time, message }) => `${time} ${message}`);
  };
  const planned = eventsWith((world) => {
    planDrain(world.state, world.nowMs, 'n1');
    world.plan({ web: service({ replicas: 2, image: 'box:3' }) });
  });
  expect(planned).toEqual(eventsWith());
  expect(planned.at(-1)).toContain('has finished its update');
});

test('a node that joins after another was removed inherits neither its verdicts nor its zone', () => {
  const placement = { constraints: ['node.labels.disk == ssd'], spreadOver: ['node.labels.zone'] };
  const nodeIn = (name, zone, disk) => ({ name, labels: { zone, disk } });
  const world = new World([nodeIn('n1', 'a', 'hdd'), nodeIn('n2', 'a', 'ssd'), nodeIn('n3', 'a', 'ssd')]);
  world.deploy({ web: service({ replicas: 2, placement }) }).settle();
  world.do(removeNode, 'n1', false).join(nodeIn('n4', 'b', 'ssd'));
  expect(world.scale({ demo_web: 4 }).settle().spread()).toEqual({ n2: 1, n3: 1, n4: 2 });
});
