import { expect, test } from 'vitest';
import { hasUnknownContainer } from '../../../../manager/core/commands/restore/history.ts';
import { removeStack } from '../../../../manager/core/commands/stacks.ts';
import { service, World } from '../../world.ts';

test('a slot that is starting first on a silent node keeps its turn in the next update', () => {
  const own = { updateConfig: { order: 'start-first' } };
  const world = new World().deploy({ web: service({ replicas: 3 }) }).live(1000);
  world.deploy({ web: service({ image: 'slow', own }) }).live(1000);
  const [{ node }] = world.starting();
  world.silence(node).deploy({ web: service({ image: 'slow', placement: { priority: 10 } }) });
  expect(world.state.tasksOf('demo_web').filter(({ desired }) => desired === 'shutdown')).toEqual([]);
});

test("a removed service's successor that never started is no sign of a newer store", () => {
  const world = new World(['n1']).deploy({ web: service() }).live(1000);
  world.deploy({ web: service({ image: 'box:2' }) });
  const { id } = world.state.tasksOf('demo_web').at(-1);
  world.do(removeStack, 'demo');
  const isAhead = (name) => hasUnknownContainer(world.state, world.node('n1'), [name]);
  expect([isAhead(`demo_web.1.${id}`), isAhead('other_web.1.newer')]).toEqual([false, true]);
});
