import { expect, test } from 'vitest';
import { dataScenarioOf } from '../../../scripts/sim/data/scenario.ts';
import { run } from '../../../scripts/sim/run.ts';
import { scenarioOf } from '../../../scripts/sim/scenario.ts';
import { describeFailure } from '../../../scripts/sim/shrink.ts';

/** Fails on a seed that breaks an invariant. Gives the situations that were reached. */
async function runSeeds(family, seeds) {
  const reached = [];
  for (let seed = 1; seed <= seeds; seed++) {
    const result = await run(family(seed));
    if (result.violation) expect.fail(await describeFailure(family(seed), result.violation));
    reached.push(...result.reached);
  }
  return reached;
}

test('a few hundred seeds break no invariant, and get into real trouble', { timeout: 300_000 }, async () => {
  const reached = await runSeeds(scenarioOf, 300);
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

test('seeds with volumes, moves, standbys and restores break no rule for data', { timeout: 300_000 }, async () => {
  expect(await runSeeds(dataScenarioOf, 160)).toEqual(
    expect.arrayContaining([
      'a change is forced',
      "a slot starts on Compose's rows",
      'a slot starts on a copy of its rows',
      "a slot starts without its rows, on the user's word",
      'an agent holds a task back for its data',
      'an agent holds a task back from a second writer',
      'an unfinished copy is discarded',
      'the user removes a volume',
      'a move in passes begins',
      'a move as an archive begins',
      'a folder is moved',
      'a failover is finished: automatic',
      'a failover is finished: forced',
      'a failover is finished: with a last pass',
      'a failover leaves rows behind',
      'a lease runs out, and its container is killed',
      'the copies go the other way after a failover',
      'an old copy is set aside',
      'acknowledged: empty',
      'acknowledged: confirm',
      'event: cluster.behind',
      'refused for its risks: scale',
      'refused for its risks: up',
      'refused for its risks: up-other-project',
    ]),
  );
});

test.for([scenarioOf, dataScenarioOf])(
  'a seed replays exactly, whatever ran before it: %o',
  { timeout: 120_000 },
  async (family) => {
    const stories = [];
    for (const seed of [1, 2, 3, 4, 5, 5, 4, 3, 2, 1]) stories.push((await run(family(seed), true)).story);
    expect(stories.slice(5)).toEqual(stories.slice(0, 5).reverse());
    expect(stories[0]).not.toEqual(stories[1]);
  },
);
