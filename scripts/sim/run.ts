import { messageOf } from '../../shared/util/errors.ts';
import { Cluster } from './cluster.ts';
import { DataCluster } from './data/cluster.ts';
import type { DataScenario } from './data/scenario.ts';
import { withSimulatedGlobals } from './fakes/time.ts';
import type { Violation } from './journal.ts';
import type { Scenario } from './scenario.ts';
import type { World } from './world.ts';

const LOOK_EVERY_MS = 2000;
/** The outcome has to hold this many looks in a row, so that one which is only passed through doesn't count. */
const STEADY_LOOKS = 4;
/** Several times the longest back-off. */
const SETTLE_WITHIN_MS = 600_000;

export type AnyScenario = Scenario | DataScenario;

export interface Result {
  violation: Violation | undefined;
  reached: Set<string>;
  story: string[];
  simulatedMs: number;
}

async function settle(cluster: World<never>): Promise<void> {
  const { time, journal } = cluster;
  cluster.disk.trap = undefined;
  await time.pass(Math.max(0, cluster.calmAtMs - time.elapsedMs));
  journal.tell(() => 'the faults are over');
  const deadlineMs = time.elapsedMs + SETTLE_WITHIN_MS;
  for (let steadyLooks = 0; steadyLooks < STEADY_LOOKS && !journal.violation; ) {
    await time.pass(LOOK_EVERY_MS);
    const [fault] = cluster.faultsAtRest();
    steadyLooks = fault ? 0 : steadyLooks + 1;
    if (fault && time.elapsedMs > deadlineMs) journal.violate(fault.invariant, fault.message);
  }
}

async function play<Operation extends { afterMs: number }>(
  cluster: World<Operation>,
  operations: Operation[],
): Promise<Result> {
  const { time, journal } = cluster;
  try {
    cluster.start();
    for (const operation of operations) {
      await time.pass(operation.afterMs);
      if (journal.violation) break;
      journal.tell(() => `>>> ${JSON.stringify(operation)}`);
      cluster.perform(operation);
    }
    await settle(cluster);
  } catch (error) {
    journal.violate('throws', messageOf(error));
  }
  const { violation, reached, story = [] } = journal;
  return { violation, reached, story, simulatedMs: time.elapsedMs };
}

/** The same scenario always gives the same result. */
export function run(scenario: AnyScenario, keepsStory = false): Promise<Result> {
  if (scenario.family === 'placement') return play(new Cluster(scenario, keepsStory), scenario.operations);
  const cluster = new DataCluster(scenario, keepsStory);
  return withSimulatedGlobals(
    cluster.time,
    () => cluster.manager.running?.clock,
    () => play(cluster, scenario.operations),
  );
}
