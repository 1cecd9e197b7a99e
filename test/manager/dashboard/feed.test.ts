import fc from 'fast-check';
import { expect, test } from 'vitest';
import { removeNode } from '../../../manager/core/commands/nodes.ts';
import { removeStack } from '../../../manager/core/commands/stacks.ts';
import { decide } from '../../../manager/core/decide.ts';
import { Feed, RECORDS_PER_LINE } from '../../../manager/dashboard/feed.ts';
import { Model } from '../../../manager/dashboard/web/data/model.ts';
import { serviceStatus } from '../../../manager/dashboard/web/data/status.ts';
import { netChanges } from '../../../manager/store/codec.ts';
import { OverviewLine } from '../../../shared/api/overview.ts';
import { InputError, Refusal } from '../../../shared/util/errors.ts';
import { GiB, gpu, service, World } from '../world.ts';

/** A page's model, fed as the route feeds it. */
function reader(world) {
  const [feed, model] = [new Feed(world.state), new Model()];
  const run = world.run.bind(world);
  world.run = (command) =>
    run((tx) => {
      const result = command(tx);
      decide(tx);
      for (const change of netChanges(tx.state.journal)) feed.noteChange(change);
      return result;
    });
  world.state.presenceWatchers.add((id) => feed.noteNode(id));
  return { model, catchUp: () => drain(feed, model) };
}

function drain(feed, model) {
  const lines = [];
  for (let line = feed.next(0); line; line = feed.next(0)) lines.push(OverviewLine.parse(line));
  for (const line of lines) model.apply(line);
  return lines;
}

function modelOf({ state }) {
  const model = new Model();
  drain(new Feed(state), model);
  return model;
}

const byId = (tasks) => [...tasks].sort((a, b) => a.id.localeCompare(b.id));

function contentOf(model) {
  const [nodes, services] = [model.nodes.list(), model.services.list()];
  return {
    nodes: nodes.map((node) => ({ ...node, held: byId(model.tasksByNode.of(node.name)) })),
    services: services.map((each) => ({ ...each, held: byId(model.tasksByService.of(each.name)) })),
    tasks: byId(model.tasks.values()),
    lastEvent: model.lastEvent,
  };
}

const node = fc.constantFrom('n1', 'n2', 'n3');
const stack = fc.constantFrom('a', 'b');
const sketch = fc.record({
  image: fc.constantFrom('box:1', 'box:2', 'missing', 'crashing', 'slow', 'done'),
  mode: fc.constantFrom('replicated', 'replicated', 'global', 'replicated-job'),
  replicas: fc.nat(4),
  reservations: fc.record({ memoryBytes: fc.constantFrom(GiB, 5 * GiB) }),
});
const step = (name, ...args) => fc.tuple(fc.constant(name), ...args);

const STEPS = {
  deploy: (world, name, web) => world.deploy({ web: service(web) }, name),
  remove: (world, name) => world.run((tx) => removeStack(tx, name, 'test')),
  scale: (world, name, replicas) => world.scale({ [`${name}_web`]: replicas }),
  change: (world, name, availability) => world.node(name) && world.change(name, { availability }),
  silence: (world, name) => world.node(name) && world.silence(name),
  down: (world, name) => world.node(name) && world.down(name),
  back: (world, name) => (world.node(name) ? world.hello(name) : world.join({ name })),
  forget: (world, name) => world.run((tx) => removeNode(tx, name, true, 'test')),
  settle: (world) => world.settle(),
  wait: (world) => world.wait(70_000),
};

test('a reader that follows the changes knows what a new reader is told, whatever has happened', () => {
  const steps = fc.oneof(
    { arbitrary: step('deploy', stack, sketch), weight: 3 },
    { arbitrary: step('settle'), weight: 3 },
    step('remove', stack),
    step('scale', stack, fc.nat(5)),
    step('change', node, fc.constantFrom('active', 'pause', 'drain')),
    ...['silence', 'down', 'back', 'forget'].map((name) => step(name, node)),
    step('wait'),
  );
  fc.assert(
    fc.property(fc.array(fc.tuple(steps, fc.boolean()), { minLength: 5, maxLength: 25, size: 'max' }), (story) => {
      const world = new World();
      const { model, catchUp } = reader(world);
      for (const [[name, ...args], isRead] of story) {
        try {
          STEPS[name](world, ...args);
        } catch (error) {
          if (!(error instanceof Refusal || error instanceof InputError)) throw error;
        }
        if (!isRead) continue;
        catchUp();
        expect(contentOf(model)).toEqual(contentOf(modelOf(world)));
      }
    }),
    { seed: 8, numRuns: 60 },
  );
});

test('a large cluster comes in bounded lines, and then a change brings only what it touches', () => {
  const world = new World(Array.from({ length: 20 }, (_, index) => `n${index}`));
  world.deploy({ web: service({ replicas: 1500 }), idle: service(), big: service({ reservations: { cpus: 99 } }) });
  const { catchUp } = reader(world);
  const sizes = catchUp().map(({ nodes, services, tasks, more }) => [
    nodes.length + services.length + tasks.length,
    more,
  ]);
  expect(sizes).toEqual([
    [RECORDS_PER_LINE, true],
    [525, false],
  ]);
  expect(catchUp()).toEqual([]);

  const [{ id, node: name }] = world.ps('demo_web');
  world.report(id, { state: 'running', up: true });
  expect(catchUp()).toMatchObject([
    { nodes: [{ name }], services: [{ name: 'demo_web', running: 1 }], tasks: [{ id, condition: 'running' }] },
  ]);
});

test("a GPU's memory is reserved by its shares, or all of it by a task that has it alone", () => {
  const world = new World([{ name: 'n1', devices: [gpu('a'), gpu('b', '24GiB'), gpu('c')] }]);
  const asking = (id, more) => service({ deviceRequests: [{ name: 'gpu', count: 1, ids: [id], ...more }] });
  world.deploy({
    whole: asking('a'),
    one: asking('b', { memoryBytes: GiB }),
    two: asking('b', { memoryBytes: 2 * GiB }),
  });
  expect(modelOf(world).nodes.get('n1').devices).toMatchObject([
    { memoryBytes: 8 * GiB, reservedBytes: 8 * GiB, tasks: 1 },
    { memoryBytes: 24 * GiB, reservedBytes: 3 * GiB, tasks: 2 },
    { reservedBytes: 0, tasks: 0 },
  ]);
});

test.each([
  ['running', ['running'], {}],
  ['starting', ['starting'], { image: 'slow' }],
  ['failing', ['failing'], { image: 'crashing' }],
  ['pending', ['pending'], { reservations: { cpus: 99 } }],
  ['complete', ['complete'], { image: 'done', mode: 'replicated-job' }],
  ['stopped', [], { replicas: 0 }],
  ['no node', [], { mode: 'global', placement: { constraints: ['node.hostname == none'] } }],
])('a service is called %s when its tasks are %j', (label, conditions, web) => {
  const world = new World();
  world.deploy({ web: service(web) });
  world.settle();
  const model = modelOf(world);
  const tasks = model.tasksByService.of('demo_web');
  expect(tasks.map(({ condition }) => condition)).toEqual(conditions);
  expect(serviceStatus(model.services.get('demo_web'), tasks).label).toBe(label);
});

test("a pending service's reason follows changes that touch neither it nor its tasks", () => {
  const world = new World();
  world.deploy({ web: service({ reservations: { cpus: 99 } }) });
  const { model, catchUp } = reader(world);
  catchUp();
  world.join({ name: 'n4' });
  catchUp();
  expect(model.services.get('demo_web').reason).toBe('no suitable node (insufficient resources on 4 nodes)');
});
