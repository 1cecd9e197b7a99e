import { messageOf } from '../../shared/errors.ts';
import { faultsAtRest } from './checks/outcome.ts';
import { Cluster } from './cluster.ts';
import type { Violation } from './journal.ts';
import type { Scenario } from './scenario.ts';

const LOOK_EVERY_MS = 2000;
/** The outcome has to hold this many looks in a row, so that one which is only passed through doesn't count. */
const STEADY_LOOKS = 4;
/** Several times the longest back-off. */
const SETTLE_WITHIN_MS = 600_000;

export interface Result {
  violation: Violation | undefined;
  reached: Set<string>;
  story: string[];
  simulatedMs: number;
}

async function settle(cluster: Cluster): Promise<void> {
  const { time, journal } = cluster;
  cluster.disk.trap = undefined;
  await time.pass(Math.max(0, cluster.calmAtMs - time.elapsedMs));
  journal.tell(() => 'the faults are over');
  const deadlineMs = time.elapsedMs + SETTLE_WITHIN_MS;
  for (let steadyLooks = 0; steadyLooks < STEADY_LOOKS && !journal.violation; ) {
    await time.pass(LOOK_EVERY_MS);
    const [fault] = faultsAtRest(cluster);
    steadyLooks = fault ? 0 : steadyLooks + 1;
    if (fault && time.elapsedMs > deadlineMs) journal.violate(fault.invariant, fault.message);
  }
}

/** The same scenario always gives the same result. */
export async function run(scenario: Scenario, keepsStory = false): Promise<Result> {
  const cluster = new Cluster(scenario, keepsStory);
  const { time, journal } = cluster;
  try {
    for (const operation of scenario.operations) {
      await time.pass(operation.afterMs);
      if (journal.violation) break;
      cluster.perform(operation);
    }
    await settle(cluster);
  } catch (error) {
    journal.violate('throws', messageOf(error));
  }
  const { violation, reached, story = [] } = journal;
  return { violation, reached, story, simulatedMs: time.elapsedMs };
}
