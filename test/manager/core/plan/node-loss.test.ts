import { expect, test } from 'vitest';
import { replacementsAfterLoss } from '../../../../manager/core/plan/node-loss.ts';
import { on, service, volume, World } from '../../world.ts';

const foreseen = (world, lost) =>
  replacementsAfterLoss(world.state, world.nowMs, world.node(lost).id)
    .map(({ nodeId, spec }) => `${spec.service} ${world.state.nodes.get(nodeId).name}`)
    .sort();

test.each(['n1', 'n2', 'n3', 'n4'])('what is foreseen for the loss of %s is what then happens', (lost) => {
  const world = new World(['n1', 'n2', 'n3', 'n4']);
  for (let index = 0; index < 8; index++) world.deploy({ app: service(), cache: service() }, `project${index}`);
  world.deploy({ web: service({ replicas: 6 }) }).settle();
  const before = new Set(world.state.tasks.keys());
  const expected = foreseen(world, lost);
  expect([[...world.state.tasks.keys()], world.node(lost).status]).toEqual([[...before], 'ready']);
  expect(expected.length).toBeGreaterThan(3);
  const added = [...world.down(lost).state.tasks.values()].filter(({ id }) => !before.has(id));
  expect(added.map(({ spec, nodeId }) => `${spec.service} ${world.state.nodes.get(nodeId).name}`).sort()).toEqual(
    expected,
  );
});

test('nothing is foreseen for a service that would wait, has nowhere to go, or does not run', () => {
  const world = new World(['n1'])
    .deploy({ db: service({ mounts: [volume('data')] }), app: service() }, 'shop')
    .deploy({ app: service({ placement: on('n1') }) }, 'tied')
    .deploy({ app: service({ mode: 'global' }) }, 'each')
    .deploy({ app: service({ image: 'slow' }) }, 'starting')
    .deploy({ app: service() }, 'free')
    .settle();
  expect(foreseen(world, 'n1')).toEqual([]);
  expect(foreseen(world.join({ name: 'n2' }).settle(), 'n1')).toEqual(['free_app n2']);
});
