import { expect, test } from 'vitest';
import { rebalance } from '../../../../manager/core/commands/rebalance.ts';
import { hasUnknownContainer } from '../../../../manager/core/commands/restore/history.ts';
import { deployStack, removeStack } from '../../../../manager/core/commands/stacks.ts';
import { service, stackOf, World } from '../../world.ts';

const updateOf = (world) => world.state.services.get('demo_web').update;
const wanted = (world) => [...world.state.tasks.values()].filter(({ desired }) => desired !== 'shutdown');
const withImage = (world, image) => wanted(world).filter(({ spec }) => spec.container.image === image);
const imagesUp = (world) => wanted(world).flatMap(({ spec, status }) => (status.up ? [spec.container.image] : []));
const UP = { state: 'running', prepared: true, up: true };
const PULLED = { state: 'assigned', prepared: true };

test('a stack that is removed and deployed in one batch runs the new release', () => {
  const world = new World().deploy({ web: service() }).settle();
  world.run((tx) => {
    removeStack(tx, 'demo', 'test');
    deployStack(tx, stackOf({ web: service({ image: 'box:2' }) }), 'test');
  });
  expect(imagesUp(world.live(10_000))).toEqual(['box:2']);
});

test('a successor that was started while a node was away is watched when the node returns', () => {
  const world = new World(['n1']).deploy({ web: service() }).settle().join({ name: 'n2' }).silence('n1');
  const [successor] = withImage(world.deploy({ web: service({ image: 'box:2' }) }).down('n1'), 'box:2');
  world.hello('n1').report(successor.id, { state: 'starting', prepared: true, crashes: 1, reason: 'unhealthy' });
  expect(updateOf(world).state).toBe('paused');
  expect(imagesUp(world.live(10_000))).toEqual(['box:1']);
});

test('a global release that matches no node ends the update that it supersedes', () => {
  const typo = service({ mode: 'global', image: 'box:3', placement: { constraints: ['node.labels.no == such'] } });
  const world = new World(['n1']).deploy({ web: service({ mode: 'global' }) }).settle();
  world.deploy({ web: service({ mode: 'global', image: 'box:2' }) }).deploy({ web: typo });
  expect(updateOf(world.live(10_000)).state).toBe('blocked');
  expect(wanted(world).map(({ spec }) => spec.container.image)).toEqual(['box:1']);
});

test('slots whose failed pulls were tolerated are updated, one at a time, once the image can be pulled', () => {
  const own = { updateConfig: { failureAction: 'continue' } };
  const world = new World(['n1']).deploy({ web: service({ replicas: 2 }) }).settle();
  world.deploy({ web: service({ image: 'box:2', own }) });
  for (let round = 0; round < 4; round++) {
    for (const { id } of withImage(world, 'box:2')) world.report(id, { state: 'rejected', reason: 'no registry' });
    world.wait(10_000);
  }
  expect(updateOf(world).failedSlots).toHaveLength(2);
  world.live(20_000, () => expect(imagesUp(world)).not.toEqual([]));
  expect(imagesUp(world)).toEqual(['box:2', 'box:2']);
});

test('slots that a superseded update had down, and that came up since, take turns again', () => {
  const world = new World(['n1']).deploy({ web: service({ replicas: 3 }) }).settle();
  world.deploy({ web: service({ image: 'box:2', own: { updateConfig: { parallelism: 0 } } }) });
  for (const { id } of withImage(world, 'box:2')) world.report(id, PULLED);
  for (const { id, desired } of [...world.state.tasks.values()])
    if (desired === 'shutdown') world.report(id, { state: 'shutdown' });
  world.deploy({ web: service({ image: 'box:3' }) });
  for (const { id } of withImage(world, 'box:2')) world.report(id, UP);
  for (const { id } of withImage(world, 'box:3')) world.report(id, PULLED);
  expect(imagesUp(world)).toEqual(['box:2', 'box:2']);
  expect(imagesUp(world.live(20_000))).toEqual(['box:3', 'box:3', 'box:3']);
});

test('a run keeps its spec when its node is lost after a newer deploy, with no other node to go to', () => {
  const job = (image) => service({ mode: 'replicated-job', image, own: { schedule: { cron: '0 * * * *' } } });
  const world = new World(['n1'])
    .deploy({ web: job('box:1') })
    .wait(3_000_000)
    .settle();
  world.deploy({ web: job('box:2') }).down('n1');
  expect(wanted(world).map(({ spec }) => spec.container.image)).toEqual(['box:1', 'box:1']);
});

test('a lower replica cap is kept by slots that remember tasks of the old spec', () => {
  const world = new World(['n1']).deploy({ web: service() }).settle().scale({ demo_web: 0 }).settle();
  world.scale({ demo_web: 2 }).settle().join({ name: 'n2' });
  world.deploy({ web: service({ placement: { maxReplicasPerNode: 1 } }) });
  expect(world.live(10_000).spread()).toEqual({ n1: 1, n2: 1 });
});

test('a rollback keeps a count that `scale` confirmed during the update', () => {
  const own = { updateConfig: { failureAction: 'rollback' } };
  const world = new World().deploy({ web: service() }).settle();
  world.deploy({ web: service({ image: 'broken', replicas: 3, own }) }).scale({ demo_web: 3 });
  expect(imagesUp(world.live(60_000))).toEqual(['box:1', 'box:1', 'box:1']);
});

test('a task that started without `on_disconnect: stop` is not taken to have been stopped', () => {
  const world = new World().deploy({ web: service() }).settle();
  const [{ id, node }] = world.ps();
  world.deploy({ web: service({ placement: { onDisconnect: 'stop' } }) }).down(node);
  expect(wanted(world.live(60_000))).toMatchObject([{ id }]);
});

test('a move that a deploy inherits makes no second copy under `on_disconnect`', () => {
  const own = { updateConfig: { order: 'start-first' } };
  const world = new World(['n1'])
    .deploy({ web: service({ replicas: 2 }) })
    .settle()
    .join({ name: 'n2' });
  world.run((tx) => rebalance(tx, undefined, 'test'));
  world.deploy({ web: service({ placement: { onDisconnect: 'wait' }, own }) });
  world.live(10_000, () => expect(world.up().length).toBeLessThanOrEqual(2));
  expect(world.spread()).toEqual({ n1: 1, n2: 1 });
});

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
