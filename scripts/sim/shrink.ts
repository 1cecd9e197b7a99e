import type { Violation } from './journal.ts';
import { type AnyScenario, run } from './run.ts';

type Operation = AnyScenario['operations'][number];

const MAX_RUNS = 400;

/** What follows the gap happens when it did. */
function without(operations: Operation[], start: number, count: number): Operation[] {
  const gapMs = operations.slice(start, start + count).reduce((sum, { afterMs }) => sum + afterMs, 0);
  return operations
    .toSpliced(start, count)
    .map((each, index) => (index === start ? { ...each, afterMs: each.afterMs + gapMs } : each));
}

/** The deploy with one of its optional parts left out, for each part. */
function* plainer(operation: Operation): Generator<Operation> {
  if (operation.type !== 'deploy') return;
  const partsOf = ({ spec }: typeof operation): object[] => [spec, spec.task.container, spec.task.placement];
  for (const [index, part] of partsOf(operation).entries()) {
    for (const key of Object.keys(part).filter(
      (key) => !['name', 'mode', 'task', 'image', 'mounts', 'sticky'].includes(key),
    )) {
      const copy = structuredClone(operation);
      Reflect.deleteProperty(partsOf(copy)[index] ?? {}, key);
      yield copy;
    }
  }
}

function* smaller(scenario: AnyScenario): Generator<AnyScenario> {
  const { hosts } = scenario;
  const operations: Operation[] = scenario.operations;
  const withOnly = (some: Operation[]): AnyScenario => ({ ...scenario, operations: some }) as AnyScenario;
  for (let count = Math.ceil(operations.length / 2); count >= 1; count = Math.floor(count / 2)) {
    for (let start = operations.length - count; start >= 0; start -= count)
      yield withOnly(without(operations, start, count));
  }
  for (const index of hosts.length > 1 ? hosts.keys() : []) yield { ...scenario, hosts: hosts.toSpliced(index, 1) };
  for (const [index, operation] of operations.entries()) {
    for (const plain of plainer(operation)) yield withOnly(operations.with(index, plain));
  }
}

/** Leaves out operations, hosts and parts of specs for as long as the same invariant breaks. */
export async function shrink(failing: AnyScenario, { invariant }: Violation): Promise<AnyScenario> {
  let best = failing;
  let candidates = [...smaller(best)];
  // After a success it goes on from the same place in the new list, since what came before has just been tried.
  for (let runs = 0, index = 0, misses = 0; runs < MAX_RUNS && misses < candidates.length; runs++) {
    const candidate = candidates[index % candidates.length] as AnyScenario;
    if ((await run(candidate)).violation?.invariant === invariant) {
      best = candidate;
      candidates = [...smaller(best)];
      misses = 0;
    } else {
      index++;
      misses++;
    }
  }
  return best;
}

/** What to print of a seed that failed. */
export async function describeFailure(failing: AnyScenario, violation: Violation): Promise<string> {
  const shrunk = await shrink(failing, violation);
  const { message } = (await run(shrunk)).violation ?? violation;
  return [
    `${failing.family} seed ${failing.seed} breaks "${violation.invariant}": ${violation.message}`,
    `Shrunk from ${failing.operations.length} operations to ${shrunk.operations.length}: ${message}`,
    ...[...shrunk.hosts, ...shrunk.operations].map((line) => `  ${JSON.stringify(line)}`),
    `To follow it step by step: npm run sim -- --family ${failing.family} --from ${failing.seed} --seeds 1 --story`,
  ].join('\n');
}
