import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { failureOf } from '../../../manager/api/errors.ts';
import { recordDown, recordPresence, recordReports } from '../../../manager/core/commands/agents.ts';
import { takeOver } from '../../../manager/core/commands/cluster.ts';
import { deployStack, removeStack, scaleServices } from '../../../manager/core/commands/stacks.ts';
import { FILTERS } from '../../../manager/core/scheduler/filters/index.ts';
import { isWanted } from '../../../manager/core/state/queries.ts';
import { serviceAndSlots } from '../../../manager/core/state/work.ts';
import { Loop, RETRY_STUCK_MS } from '../../../manager/loop.ts';
import { openLmdb } from '../../../manager/store/lmdb.ts';
import { systemClock } from '../../../shared/util/clock.ts';
import { quiet, tempDir } from '../running.ts';
import { service, stackOf, World } from '../world.ts';

/** Two stacks on three nodes. While `bug.isOn`, a filter throws for the image `cursed`, which `bad_web` runs. */
async function cluster() {
  const bug = { isOn: false };
  const test = () => {
    if (bug.isOn) throw new TypeError('a bug in a filter');
    return true;
  };
  const checks = ({ container }) => (container.image === 'cursed' ? [{ kind: 'admission', test }] : []);
  FILTERS.push({ name: 'buggy', summary: () => 'buggy', checks });
  onTestFinished(() => void FILTERS.pop());
  const world = new World();
  world.deploy({ web: service({ replicas: 3, image: 'cursed' }) }, 'bad');
  world.deploy({ web: service({ replicas: 3 }) }, 'good').settle();
  const { state, random } = world;

  const store = await openLmdb(join(tempDir(), 'state.mdb'));
  const [errors, retries] = [[], []];
  const log = { ...quiet, error: (_fields, message) => errors.push(message) };
  const after = (delayMs, callback) => {
    if (delayMs !== RETRY_STUCK_MS) return systemClock.after(delayMs, callback);
    retries.push(callback);
    return () => {};
  };
  const loop = new Loop({ state, store, random, log, clock: { ...systemClock, nowMs: () => world.nowMs, after } });
  onTestFinished(() => loop.stop().then(() => store.close()));
  return {
    bug,
    world,
    loop,
    errors,
    deploy: (name, keys) => loop.submit((tx) => deployStack(tx, stackOf({ web: service(keys) }, name), 'test')),
    lose: (name) =>
      loop.submit((tx) => {
        recordPresence(tx, world.node(name).id, 'silent');
        recordDown(tx, world.node(name).id);
      }),
    retry: () => {
      retries.shift()();
      return loop.submit(() => undefined);
    },
    placedOff: (name, node) =>
      state.tasksOf(name).filter((task) => isWanted(task) && task.nodeId && task.nodeId !== world.node(node).id).length,
    events: () => [...state.events.values()].flatMap(({ type }) => (type.startsWith('decision.') ? [type] : [])),
  };
}

test('a command whose decisions throw fails with the cause, and the rest of its batch is saved', async () => {
  const { bug, world, loop, deploy } = await cluster();
  bug.isOn = true;
  const [a, cursed, b] = await Promise.allSettled([deploy('a'), deploy('cursed', { image: 'cursed' }), deploy('b')]);
  expect([a.status, b.status]).toEqual(['fulfilled', 'fulfilled']);
  expect(failureOf(cursed.reason).message).toBe(
    'nothing was changed: the manager hit an error while deciding on cursed_web: a bug in a filter',
  );
  expect([...world.state.services.keys()].sort()).toEqual(['a_web', 'b_web', 'bad_web', 'good_web']);
  expect([world.ids('a_web').length, world.ids('b_web').length]).toEqual([1, 1]);
  expect([loop.isSaving, world.state.stuck.size]).toEqual([true, 0]);
});

test('when a lost node makes one service throw, the others fail over, and it says why it does not', async () => {
  const { bug, world, loop, errors, lose, retry, placedOff, events } = await cluster();
  const before = world.state.tasksOf('bad_web');
  bug.isOn = true;
  await lose('n1');
  expect([world.node('n1').status, placedOff('good_web', 'n1')]).toEqual(['down', 3]);
  expect(world.state.tasksOf('bad_web')).toEqual(before);
  const reason = expect.stringMatching(/^stuck on an error in the manager.*: a bug in a filter$/);
  expect([world.ls('bad_web').reason, world.why('bad_web').summary]).toEqual([reason, reason]);
  expect(world.progress({ stack: 'bad' }).services).toMatchObject([{ verdict: 'failed', message: reason }]);
  expect(world.plan({ web: service() }, 'other').services).toHaveLength(1);

  await retry();
  await retry();
  expect([errors.length, events(), loop.isSaving]).toEqual([1, ['decision.stuck'], true]);

  bug.isOn = false;
  await retry();
  expect([placedOff('bad_web', 'n1'), events()]).toEqual([3, ['decision.stuck', 'decision.resumed']]);
  expect(world.why('bad_web').summary).not.toMatch(/stuck/);
});

test('a stuck service refuses a change that does not fix it, and takes one that does', async () => {
  const { bug, world, loop, deploy, lose } = await cluster();
  bug.isOn = true;
  await lose('n1');
  await expect(loop.submit((tx) => scaleServices(tx, { bad_web: 5 }, 'test'))).rejects.toThrow('a bug in a filter');
  await deploy('bad', { replicas: 3 });
  expect(world.state.stuck.size).toBe(0);
  expect(world.live(10_000).ls('bad_web')).toMatchObject({ running: 3, image: 'box:1' });
});

test('a stuck service can be removed', async () => {
  const { bug, world, loop, lose } = await cluster();
  bug.isOn = true;
  await lose('n1');
  await loop.submit((tx) => removeStack(tx, 'bad', 'test'));
  expect([world.state.tasksOf('bad_web').some(isWanted), world.state.stuck.size]).toEqual([false, 0]);
});

test.for([
  ['reconciling everything after a start', takeOver],
  ['a wake-up', (tx) => ['bad_web', 'good_web'].map((name) => tx.work.addWoken(serviceAndSlots(name)))],
])('%s gets past a service that throws', async ([, command]) => {
  const { bug, world, loop } = await cluster();
  for (const name of ['bad_web', 'good_web']) world.state.tasks.restore(world.ids(name)[0], undefined);
  bug.isOn = true;
  await loop.submit(command);
  expect([world.ids('bad_web').length, world.ids('good_web').length]).toEqual([2, 3]);
  expect(world.ls('bad_web').reason).toMatch(/a bug in a filter/);
});

test("a node's report is kept when a change hook throws on it, and the hook sees it later", async () => {
  const { world, loop, retry } = await cluster();
  const { state } = world;
  const [bad, good] = ['bad_web', 'good_web'].map((name) =>
    state.tasksOf(name).find(({ nodeId }) => nodeId === world.node('n1').id),
  );
  const { dependents } = state;
  const [of, asked] = [dependents.of.bind(dependents), []];
  dependents.of = (name) => {
    if (name === 'bad_web') throw new Error('a bug in a hook');
    return of(name);
  };
  const reports = [bad, good].map(({ id }) => ({ id, state: 'rejected', reason: 'no room' }));
  await loop.submit((tx) => recordReports(tx, bad.nodeId, reports));
  expect(state.tasks.get(bad.id).status.state).toBe('rejected');
  expect([bad, good].map(({ spec, slot }) => state.slotTasks(spec.service, slot).length)).toEqual([1, 2]);
  expect(world.ls('bad_web').reason).toMatch(/a bug in a hook/);

  dependents.of = (name) => {
    asked.push(state.slotTasks('bad_web', bad.slot).length);
    return of(name);
  };
  await retry();
  expect([asked[0], state.slotTasks('bad_web', bad.slot).length, state.stuck.size]).toEqual([1, 2, 0]);
});
