import { expect, test } from 'vitest';
import { recordFacts } from '../../../../manager/core/commands/agents.ts';
import { GiB, gpu, service, World } from '../../world.ts';

const onSsd = (keys = {}) => ({ web: service({ placement: { constraints: ['node.labels.disk == ssd'] }, ...keys }) });
const labelled = () => new World([{ name: 'n1', labels: { disk: 'ssd' } }, 'n2']);
const holding = (gibs, priority) => service({ reservations: { memoryBytes: gibs * GiB }, placement: { priority } });
const serving = (world) =>
  world
    .settle()
    .up()
    .map((task) => task.service.replace('demo_', ''));

test.each([
  ['running', (world) => world.settle()],
  ['only assigned', (world) => world],
])('a task that is %s on a node that loses its label is stopped with the reason, and replaced', (_name, advance) => {
  const world = advance(labelled().deploy(onSsd())).change('n2', { setLabels: { disk: 'ssd' } });
  world.change('n1', { setLabels: { disk: 'hdd' } }).settle();
  expect(world.ps('demo', true)).toMatchObject([
    { node: 'n2', state: 'running' },
    {
      node: 'n1',
      state: 'shutdown',
      reason: 'it no longer fits n1: needs node.labels.disk == ssd, but node.labels.disk is hdd',
    },
  ]);
});

test('a typo in a new release evicts nothing, even when the node changes meanwhile', () => {
  const world = labelled().deploy(onSsd()).settle();
  const before = world.ids();
  world.deploy({ web: service({ placement: { constraints: ['node.labels.disk == sdd'] } }) }).hello('n1', { cpus: 8 });
  expect(
    world
      .settle()
      .up()
      .map((task) => task.id),
  ).toEqual(before);
});

test('a node that shrinks loses its lowest priority first', () => {
  const world = new World(['n1']).deploy({ high: holding(2, 90), low: holding(2, 10), usual: holding(2) }).settle();
  expect(serving(world.hello('n1', { memoryBytes: 5 * GiB }))).toEqual(['high', 'usual']);
  expect(serving(world.hello('n1', { memoryBytes: 8 * GiB }))).toEqual(['high', 'low', 'usual']);
});

test('a node that shrinks loses as few tasks as it can', () => {
  const world = new World(['n1']).deploy({ a: holding(1), b: holding(1), big: holding(4), c: holding(1) }).settle();
  expect(serving(world.hello('n1', { memoryBytes: 4 * GiB }))).toEqual(['a', 'b', 'c']);
});

test('a full node in the middle of an update loses nothing when it changes', () => {
  const world = new World(['n1']).deploy({ web: holding(8) }).settle();
  world.deploy({ web: service({ image: 'box:2', reservations: { memoryBytes: 8 * GiB } }) });
  expect(
    world
      .hello('n1', { cpus: 2 })
      .ps('demo', true)
      .map((task) => task.desired),
  ).toEqual(['ready', 'running']);
});

test.each([
  ['a pause', (world) => world.change('n1', { availability: 'pause' })],
  ['an unhealthy engine', (world) => world.hello('n1', { drivers: { docker: { detected: true, healthy: false } } })],
  ['a failed memory probe', (world) => world.hello('n1', { memoryBytes: undefined, unknown: ['memoryBytes'] })],
  ['a failed CPU probe', (world) => world.hello('n1', { attributes: {}, unknown: ['attributes.cpu.'] })],
  ['a failed GPU probe', (world) => world.hello('n1', { devices: [], unknown: ['devices.nvidia'] })],
  ['a failed GPU probe that remembers', (world) => world.hello('n1', { unknown: ['devices.nvidia'] })],
])('%s evicts nothing, and admits nothing', (_name, disturb) => {
  const keys = {
    reservations: { memoryBytes: GiB },
    deviceRequests: [{ name: 'gpu', count: 1, shared: true }],
    placement: { constraints: ['node.attr.cpu.flags set_contains avx'] },
  };
  const world = new World([{ name: 'n1', devices: [gpu('A')], attributes: { 'cpu.flags': 'avx' } }]);
  const before = world
    .deploy({ web: service(keys), all: service({ mode: 'global', ...keys }) })
    .settle()
    .ids();
  expect(
    disturb(world)
      .scale({ demo_web: 2 })
      .settle()
      .up()
      .map((task) => task.id),
  ).toEqual(before);
});

test('only the task whose card fails is moved to another', () => {
  const world = new World([{ name: 'n1', devices: [gpu('A'), gpu('B'), gpu('C')] }]);
  const [, second] = world
    .deploy({ web: service({ replicas: 2, deviceRequests: [{ name: 'gpu', count: 1 }] }) })
    .settle()
    .ids();
  world.hello('n1', { devices: [gpu('A', '8GiB', { healthy: false }), gpu('B'), gpu('C')] }).settle();
  expect(world.ps('demo', true)).toMatchObject([
    { devices: ['C'] },
    { reason: expect.stringContaining('its device A is unhealthy') },
    { id: second },
  ]);
});

test('a node that is moved into a taken rack loses its task', () => {
  const world = new World([
    { name: 'n1', labels: { rack: 'a' } },
    { name: 'n2', labels: { rack: 'b' } },
  ]);
  world.deploy({
    web: service({
      replicas: 2,
      placement: { distinctProperty: [{ key: 'node.labels.rack', limit: 1, scope: 'service' }] },
    }),
  });
  expect(
    world
      .settle()
      .change('n2', { setLabels: { rack: 'a' } })
      .settle()
      .spread(),
  ).toEqual({ n1: 1 });
});

test('a lower replica cap keeps the tasks that still fit', () => {
  const world = new World(['n1'])
    .deploy({ web: service({ replicas: 3 }) })
    .settle()
    .join({ name: 'n2' });
  const before = world.ids();
  world.deploy({ web: service({ replicas: 3, placement: { maxReplicasPerNode: 2 } }) }).settle();
  expect([world.spread(), world.ids().filter((id) => before.includes(id)).length]).toEqual([{ n1: 2, n2: 1 }, 2]);
});

test("a change to the agent's config labels is applied once, and leaves the operator's alone", () => {
  const world = new World(['n1']);
  const configure = (configLabels) => {
    world.run((tx) =>
      recordFacts(tx, world.node('n1').id, { hostname: 'n1', address: '', fingerprint: {}, configLabels }, '0.2.0'),
    );
    return world.node('n1').labels;
  };
  configure({ rack: 'a', disk: 'ssd' });
  world.change('n1', { setLabels: { rack: 'b', own: 'x' } });
  expect(configure({ rack: 'a', disk: 'ssd' })).toEqual({ rack: 'b', own: 'x', disk: 'ssd' });
  expect(configure({ rack: 'c' })).toEqual({ rack: 'c', own: 'x' });
});

test('an update that lifts distinct_property evicts no old task ahead of its turn', () => {
  const world = new World(['n1', 'n2'].map((name) => ({ name, labels: { rack: name } })));
  const placement = { distinctProperty: [{ key: 'node.labels.rack', limit: 1, scope: 'service' }] };
  world.deploy({ web: service({ replicas: 2, placement }) }).settle();
  world.deploy({ web: service({ replicas: 6, image: 'slow' }) }).settle();
  const serving = world.up().map(({ id }) => id);
  for (const name of ['n1', 'n2']) world.change(name, { setLabels: { rack: 'one' } }).settle();
  expect([serving.length, world.up().map(({ id }) => id)]).toEqual([1, serving]);
});
