import { expect, test } from 'vitest';
import { GiB, port, service, World } from '../../world.ts';

const images = (world) => world.up().map((task) => task.image);

function update(keys, changes, world = new World()) {
  world.deploy({ web: service(keys) }).live(2000);
  return { before: world.ps(), world, apply: () => world.deploy({ web: service({ ...keys, ...changes }) }) };
}

test('an unchanged service writes nothing, whatever the order of its keys', () => {
  const { world } = update({ environment: { A: '1', B: '2' } }, {});
  expect(world.deploy({ web: service({ environment: { B: '2', A: '1' } }) }).writes).toBe(0);
  expect(world.applied.services).toEqual([{ name: 'demo_web', action: 'unchanged' }]);
});

test('slots are replaced one at a time, each on its own node, even where that node is full', () => {
  const { world, before, apply } = update(
    { replicas: 3, ports: [port(80)], reservations: { memoryBytes: 8 * GiB } },
    { image: 'box:2' },
  );
  apply().live(8000, () => expect([2, 3]).toContain(world.up().length));
  expect(images(world)).toEqual(['box:2', 'box:2', 'box:2']);
  expect(world.ps().map((task) => task.node)).toEqual(before.map((task) => task.node));
  expect(world.progress().verdict).toBe('converged');
});

test.each([
  ['pulled', { image: 'missing' }, 'no such image'],
  ['placed', { reservations: { cpus: 100 } }, 'insufficient resources on 3 nodes'],
])('a release that cannot be %s leaves the old one serving, and fails', (_name, changes, cause) => {
  const { world, before, apply } = update({ replicas: 3 }, changes);
  apply().live(8000);
  expect(world.up().map((task) => task.id)).toEqual(before.map((task) => task.id));
  expect(world.progress().services).toMatchObject([{ verdict: 'failed', message: expect.stringContaining(cause) }]);
});

test('a release that cannot start costs one slot, and a fixed one gets past it', () => {
  const { world, apply } = update({ replicas: 3 }, { image: 'broken' });
  expect(images(apply().live(8000))).toEqual(['box:1', 'box:1']);
  expect(world.progress().verdict).toBe('failed');
  world.deploy({ web: service({ replicas: 3, image: 'box:2' }) }).live(2000);
  expect(images(world)).toEqual(['box:2', 'box:2', 'box:2']);
});

test('a change of placement keeps the tasks that still fit', () => {
  const { world, before, apply } = update({ replicas: 3 }, { placement: { constraints: ['node.hostname != n1'] } });
  const kept = apply().settle().ids();
  expect(before.filter((task) => !kept.includes(task.id)).map((task) => task.node)).toEqual(['n1']);
  expect(world.state.specs.size).toBe(2);
});

test("a paused node's tasks are replaced in place", () => {
  const { world, apply } = update({ replicas: 3 }, { image: 'box:2' });
  world.change('n1', { availability: 'pause' });
  expect(apply().live(2000).spread()).toEqual({ n1: 1, n2: 1, n3: 1 });
  expect(images(world)).toEqual(['box:2', 'box:2', 'box:2']);
});

test('a node that was away is updated when it returns', () => {
  const { world, apply } = update({ mode: 'global' }, { image: 'box:2' });
  world.down('n1');
  expect(apply().live(8000).progress().verdict).toBe('converged');
  expect(images(world.hello('n1').settle())).toEqual(['box:2', 'box:2', 'box:2']);
});
