import { expect, test } from 'vitest';
import { GiB, service, World } from '../../world.ts';

const global = (keys = {}) => ({ web: service({ mode: 'global', ...keys }) });
const onLabel = (label) => ({ placement: { constraints: [`node.labels.${label} == yes`] } });

test('there is one task on each node, also on one that joins later', () => {
  expect(new World().deploy(global()).join({ name: 'n4' }).settle().spread()).toEqual({ n1: 1, n2: 1, n3: 1, n4: 1 });
});

test('a label starts a task, and taking it off stops it', () => {
  const world = new World().deploy(global(onLabel('edge')));
  expect(world.ls()).toMatchObject({ desired: 0, reason: 'no available node matches this global service' });
  expect(
    world
      .change('n2', { setLabels: { edge: 'yes' } })
      .settle()
      .spread(),
  ).toEqual({ n2: 1 });
  expect(
    world
      .change('n2', { removeLabels: ['edge'] })
      .settle()
      .ps(),
  ).toEqual([]);
});

test('a full node has a pending task with a reason', () => {
  const world = new World(['n1', { name: 'small', memoryBytes: GiB }]).deploy(
    global({ reservations: { memoryBytes: 2 * GiB } }),
  );
  expect(world.settle().ps()).toMatchObject([
    { slot: 'n1', state: 'running' },
    { slot: 'small', state: 'pending', reason: 'no suitable node (insufficient resources on 1 node)' },
  ]);
});

test('a node that is down keeps its task, a paused one too, and a drained one loses it', () => {
  const world = new World().deploy(global()).settle();
  const [first, second] = world.ids();
  world.down('n1').change('n2', { availability: 'pause' }).change('n3', { availability: 'drain' }).settle();
  expect(world.ls()).toMatchObject({ desired: 1, running: 1 });
  expect(world.hello('n1').settle().ids()).toEqual([first, second]);
});

test('a release that matches no node leaves the old one running, and fails', () => {
  const world = new World()
    .deploy(global())
    .settle()
    .deploy(global(onLabel('typo')))
    .live(2000);
  expect(world.up()).toHaveLength(3);
  expect(world.progress().verdict).toBe('failed');
});

test('a service can change its mode either way', () => {
  const world = new World().deploy({ web: service({ replicas: 5 }) }).settle();
  expect(world.deploy(global()).settle().spread()).toEqual({ n1: 1, n2: 1, n3: 1 });
  expect(world.deploy({ web: service() }).settle().ps()).toMatchObject([{ slot: 1, state: 'running' }]);
});
