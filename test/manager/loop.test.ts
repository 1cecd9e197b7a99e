import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { CHUNK_TASKS } from '../../manager/core/chunks.ts';
import { takeOver } from '../../manager/core/commands/cluster.ts';
import { deployStack } from '../../manager/core/commands/stacks.ts';
import { Random } from '../../manager/core/state/random.ts';
import { progressOf } from '../../manager/core/views/progress.ts';
import { PART_SLOTS, serviceViews } from '../../manager/core/views/services.ts';
import { BATCH_WRITES, Loop } from '../../manager/loop.ts';
import { loadState } from '../../manager/store/codec.ts';
import { openLmdb } from '../../manager/store/lmdb.ts';
import { systemClock } from '../../shared/util/clock.ts';
import { eventually } from '../support/eventually.ts';
import { quiet, tempDir } from './running.ts';
import { service, stackOf, whole } from './world.ts';

/** A loop on a real store, whose commits first pass through `gate`. */
async function loopWith(gate = async () => {}) {
  const real = await openLmdb(join(tempDir(), 'state.mdb'));
  const state = await loadState(real);
  state.clusters.restore('this', { id: 'cluster', epoch: 1 });
  const store = { ...real, commit: (writes) => gate().then(() => real.commit(writes)) };
  const loop = new Loop({ state, store, clock: systemClock, random: new Random('seed'), log: quiet });
  onTestFinished(() => loop.stop().then(() => real.close()));
  const deploy = (name) => loop.submit((tx) => deployStack(tx, stackOf({ web: service() }, name), 'test'));
  return { loop, state, real, deploy, stored: async () => [...(await loadState(real)).services.keys()] };
}

test('a change that cannot be saved is refused, undone, and never seen', async () => {
  let full = true;
  const { loop, deploy, stored } = await loopWith(async () => {
    if (full) throw new Error('no space left');
  });
  const heard = [];
  loop.listen((changes) => heard.push(changes));
  const refused = deploy('a');
  const seenMeanwhile = loop.read((state) => state.services.size + state.tasks.size);
  await expect(refused).rejects.toThrow('nothing was changed: the manager could not save it (no space left)');
  expect([await seenMeanwhile, heard]).toEqual([0, []]);
  full = false;
  await deploy('b');
  expect(await stored()).toEqual(['b_web']);
});

test('commands that arrive together share a commit, and one that throws spoils no other', async () => {
  let commits = 0;
  const { loop, deploy, stored } = await loopWith(async () => void commits++);
  const spoiler = (tx) => {
    deployStack(tx, stackOf({ web: service() }, 'half'), 'test');
    throw new Error('refused');
  };
  const results = await Promise.allSettled([deploy('a'), loop.submit(spoiler), deploy('b')]);
  expect(results.map((result) => result.status)).toEqual(['fulfilled', 'rejected', 'fulfilled']);
  expect([commits, await stored()]).toEqual([1, ['a_web', 'b_web']]);
});

test('a read waits for one batch of bounded size, however many commands are queued', async () => {
  const { loop } = await loopWith();
  const note = () => loop.submit((tx) => tx.emit({ type: 'test', message: 'test' }));
  const notes = Array.from({ length: 2 * BATCH_WRITES }, note);
  expect(await loop.read((state) => state.lastEventSequence)).toBe(BATCH_WRITES);
  await Promise.all(notes);
  expect(await loop.read((state) => state.lastEventSequence)).toBe(2 * BATCH_WRITES);
});

const large = (keys = {}) => service({ replicas: CHUNK_TASKS, ...keys });
const deployLarge = (tx) => deployStack(tx, stackOf({ a: large(), b: large(), c: large() }), 'test');

test("a large deploy's services are stored at once, and it is not done until its last chunk of tasks is", async () => {
  const { loop, state, stored } = await loopWith();
  const seen = [];
  loop.listen(() => {
    const { services } = whole(progressOf(state, () => 0, { stack: 'demo' }));
    const unmade = services.filter(({ name }) => state.tasksOf(name).length === 0);
    seen.push([state.services.size, state.tasks.size / CHUNK_TASKS, unmade.map(({ verdict }) => verdict)]);
  });
  await loop.submit(deployLarge);
  expect(await stored()).toHaveLength(3);
  await eventually(() => seen.length === 3);
  expect(seen).toEqual([1, 2, 3].map((chunks) => [3, chunks, Array(3 - chunks).fill('working')]));
});

test('the chunks that a manager did not get to are made by the next', async () => {
  const { loop, real } = await loopWith();
  loop.listen(() => void loop.stop());
  await loop.submit(deployLarge);
  await loop.stop();
  const state = await loadState(real);
  state.clusters.restore('this', { id: 'cluster', epoch: 1 });
  expect(state.tasks.size).toBe(CHUNK_TASKS);
  const next = new Loop({ state, store: real, clock: systemClock, random: new Random('next'), log: quiet });
  await next.submit(takeOver);
  await next.stop();
  expect(state.tasks.size).toBe(3 * CHUNK_TASKS);
});

test('a chunk that cannot be saved is made once the store takes changes again', async () => {
  let commits = 0;
  const { loop } = await loopWith(async () => {
    if (++commits === 2) throw new Error('no space left');
  });
  await loop.submit(deployLarge);
  await eventually(() => loop.read((state) => state.tasks.size === 3 * CHUNK_TASKS));
});

test('a list of many tasks lets changes in between its parts, and leaves out a service that has gone by its turn', async () => {
  const { loop, state } = await loopWith();
  const [a, b] = [service({ replicas: PART_SLOTS }), service()];
  await loop.submit((tx) => deployStack(tx, stackOf({ a, b, c: b }), 'test'));
  await eventually(() => state.tasks.size === PART_SLOTS + 2);
  await loop.read(() => undefined);
  const listed = loop.readPaced(serviceViews);
  const progress = loop.readPaced((_, nowMs) => progressOf(state, nowMs, { stack: 'demo' }));
  await loop.submit((tx) => deployStack(tx, stackOf({ a, c: b }), 'test'));
  const rows = [
    ['demo_a', PART_SLOTS],
    ['demo_c', 1],
  ];
  expect((await listed).map(({ name, desired }) => [name, desired])).toEqual(rows);
  expect((await progress).services.map(({ name, desired }) => [name, desired])).toEqual(rows);
});
