import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { deployStack } from '../../manager/commands/stacks.ts';
import { Loop } from '../../manager/loop.ts';
import { Random } from '../../manager/random.ts';
import { loadState } from '../../manager/store/codec.ts';
import { openLmdb } from '../../manager/store/lmdb.ts';
import { systemClock } from '../../shared/clock.ts';
import { quiet, tempDir } from './running.ts';
import { service, stackOf } from './world.ts';

/** A loop on a real store, whose commits first pass through `gate`. */
async function loopWith(gate = async () => {}) {
  const real = await openLmdb(join(tempDir(), 'state.mdb'));
  const state = await loadState(real);
  state.clusters.restore('this', { id: 'cluster', epoch: 1 });
  const store = { ...real, commit: (writes) => gate().then(() => real.commit(writes)) };
  const loop = new Loop({ state, store, clock: systemClock, random: new Random('seed'), log: quiet });
  onTestFinished(() => loop.stop().then(() => real.close()));
  const deploy = (name) => loop.submit((turn) => deployStack(turn, stackOf({ web: service() }, name), 'test'));
  return { loop, deploy, stored: async () => [...(await loadState(real)).services.keys()] };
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
  const spoiler = (turn) => {
    deployStack(turn, stackOf({ web: service() }, 'half'), 'test');
    throw new Error('refused');
  };
  const results = await Promise.allSettled([deploy('a'), loop.submit(spoiler), deploy('b')]);
  expect(results.map((result) => result.status)).toEqual(['fulfilled', 'rejected', 'fulfilled']);
  expect([commits, await stored()]).toEqual([1, ['a_web', 'b_web']]);
});
