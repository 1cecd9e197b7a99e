import { expect, test } from 'vitest';
import { run } from '../../scripts/sim/run.ts';
import { scenarioOf } from '../../scripts/sim/scenario.ts';
import { describeFailure } from '../../scripts/sim/shrink.ts';

const SEEDS = 300;

test('a few hundred seeds break no invariant, and get into real trouble', { timeout: 300_000 }, async () => {
  const reached = [];
  for (let seed = 1; seed <= SEEDS; seed++) {
    const result = await run(scenarioOf(seed));
    if (result.violation) expect.fail(await describeFailure(scenarioOf(seed), result.violation));
    reached.push(...result.reached);
  }
  expect(reached).toEqual(
    expect.arrayContaining([
      'the manager dies after-flush',
      'the manager dies before-flush',
      'a commit fails',
      'a task is evicted',
      'a task is drained',
      'a task on a lost node is given up',
      'a waiting task gets a node',
      'an old agent runs a task',
      'a GPU is granted',
      'a slot waits for its data',
      'a group ends on one node',
      'an update is blocked',
      'a task is brought back with no manager',
      'a fenced task is given up',
      'a scheduled run is due',
      'event: cluster.holding',
      'event: rebalance.completed',
      'event: update.paused',
      'event: update.rolling-back',
      'event: update.stop-first',
      'during an update: crash-manager',
      'during an update: partition',
      'during an update: power-cut',
    ]),
  );
});

test('a seed replays exactly, whatever ran before it', async () => {
  const stories = [];
  for (const seed of [1, 2, 3, 4, 5, 5, 4, 3, 2, 1]) stories.push((await run(scenarioOf(seed), true)).story);
  expect(stories.slice(5)).toEqual(stories.slice(0, 5).reverse());
  expect(stories[0]).not.toEqual(stories[1]);
});
