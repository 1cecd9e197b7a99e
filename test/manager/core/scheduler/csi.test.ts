import fc from 'fast-check';
import { expect, test } from 'vitest';
import { removeNode } from '../../../../manager/core/commands/nodes.ts';
import { hasEnded } from '../../../../manager/core/state/queries.ts';
import { service, World } from '../../world.ts';

const NODES = ['n1', 'n2', 'n3'];
const LONG_MS = 600_000;

const cluster = () => new World(NODES.map((name) => ({ name, csi: { disk: { healthy: true } } })));

function using(accessMode, { readOnly = false, ...more } = {}) {
  return service({
    mounts: [{ type: 'csi', plugin: 'disk', volumeId: 'v', accessMode, readOnly, target: '/v' }],
    ...more,
  });
}

test.each([
  ['single-node-writer', {}],
  ['single-node-writer', { placement: { onDisconnect: 'stop' } }],
  ['single-node-reader-only', { readOnly: true }],
  ['multi-node-single-writer', {}],
])('%s with %j waits for a lost node until that is removed', (mode, more) => {
  const world = cluster()
    .deploy({ web: using(mode, more) })
    .settle();
  const [{ node }] = world.up();
  const elsewhere = () => world.up().filter((task) => task.node !== node);
  world.down(node).settle().wait(LONG_MS).settle();
  expect(elsewhere()).toEqual([]);
  world.do(removeNode, node, false).settle();
  expect(elsewhere()).toHaveLength(1);
});

test('no two nodes are ever told to run tasks that hold a single-node volume', () => {
  const node = fc.constantFrom(...NODES);
  const event = fc.oneof(
    fc.tuple(fc.constantFrom('drain', 'active', 'down', 'hello'), node),
    fc.tuple(fc.constant('deploy'), fc.nat(3), fc.constantFrom('start-first', 'stop-first'), fc.constantFrom('a', 'b')),
    fc.tuple(fc.constant('wait')),
    { weight: 6, arbitrary: fc.tuple(fc.constant('report'), fc.nat()) },
  );
  const story = fc.property(
    fc.constantFrom('single-node-writer', 'single-node-multi-writer'),
    fc.array(event, { minLength: 40, maxLength: 80 }),
    (mode, events) => {
      const world = cluster()
        .deploy({ web: using(mode) }, 'a')
        .settle();
      const started = new Set();
      const check = () => {
        const tasks = [...world.state.tasks.values()].filter((task) => task.nodeId && !hasEnded(task));
        for (const task of tasks) if (task.desired === 'running') started.add(task.id);
        const holders = tasks.filter(({ id }) => started.has(id)).map(({ nodeId }) => nodeId);
        expect(mode === 'single-node-writer' ? holders.length : new Set(holders).size).toBeLessThan(2);
      };
      check();
      for (const [index, [kind, value, order, stack]] of events.entries()) {
        const due = [...world.state.tasks.values()].filter((task) => world.nextReport(task));
        const task = due[value % due.length];
        if (kind === 'report' && task) world.report(task.id, world.nextReport(task));
        if (kind === 'deploy')
          world.forceDeploy(
            { web: using(mode, { replicas: value, image: `box:${index}`, own: { updateConfig: { order } } }) },
            stack,
          );
        if (kind === 'drain' || kind === 'active') world.change(value, { availability: kind });
        if (kind === 'down' || kind === 'hello') world[kind](value);
        if (kind === 'wait') world.wait(LONG_MS);
        check();
      }
    },
  );
  fc.assert(story, { seed: 1, numRuns: 60 });
});
