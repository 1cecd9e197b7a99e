import { setImmediate } from 'node:timers/promises';
import { parseArgs } from 'node:util';
import { mainWith, numberOf } from '../flags.ts';
import { dataScenarioOf } from './data/scenario.ts';
import { type AnyScenario, run } from './run.ts';
import { scenarioOf } from './scenario.ts';
import { describeFailure, shrink } from './shrink.ts';

const USAGE = 'Usage: npm run sim -- [--seeds N] [--from SEED] [--family placement|data] [--story] [--keep-going]';
const MOST = 1e15;
const FAMILIES = { placement: scenarioOf, data: dataScenarioOf };

interface Flags {
  seeds: number;
  from: number;
  families: ((seed: number) => AnyScenario)[];
  story: boolean;
  keepsGoing: boolean;
}

function readFlags(args: string[]): Flags {
  const { values } = parseArgs({
    args,
    options: {
      seeds: { type: 'string', default: '1000' },
      from: { type: 'string', default: '1' },
      family: { type: 'string' },
      story: { type: 'boolean' },
      'keep-going': { type: 'boolean' },
    },
  });
  const [seeds, from] = [numberOf('seeds', values.seeds, 1, MOST), numberOf('from', values.from, 0, MOST)];
  const families = Object.entries(FAMILIES).flatMap(([name, make]) => ((values.family ?? name) === name ? make : []));
  if (families.length === 0) throw new Error('--family takes placement or data');
  return { seeds, from, families, story: values.story === true, keepsGoing: values['keep-going'] === true };
}

function* scenariosOf({ seeds, from, families }: Flags): Generator<AnyScenario> {
  for (let seed = from; seed < from + seeds; seed++) for (const make of families) yield make(seed);
}

await mainWith(USAGE, readFlags, async (flags) => {
  const { seeds, story, keepsGoing } = flags;
  const counts = new Map<string, number>();
  let simulatedMs = 0;
  const failed = new Set<number>();
  for (const scenario of scenariosOf(flags)) {
    // A run never returns to the event loop, and V8 keeps whatever a WeakRef has seen until something does.
    await setImmediate();
    const { family, seed } = scenario;
    const { violation, reached, ...result } = await run(scenario);
    simulatedMs += result.simulatedMs;
    for (const situation of [...reached].map((each) => `${family}: ${each}`))
      counts.set(situation, (counts.get(situation) ?? 0) + 1);
    if (story) {
      const told = violation ? await shrink(scenario, violation) : scenario;
      console.log([...told.hosts.map((host) => JSON.stringify(host)), ...(await run(told, true)).story].join('\n'));
      if (violation) return 1;
    } else if (violation && keepsGoing) {
      failed.add(seed);
      console.log(`${family} seed ${seed} breaks "${violation.invariant}": ${violation.message}`);
    } else if (violation) {
      console.log(await describeFailure(scenario, violation));
      return 1;
    }
  }
  console.log('Seeds in which each situation was reached:');
  for (const situation of [...counts.keys()].sort())
    console.log(`${String(counts.get(situation)).padStart(8)}  ${situation}`);
  const { user, system } = process.cpuUsage();
  const cost = `${Math.round(process.uptime())} s, ${Math.round((user + system) / 1000 / seeds)} ms of CPU each`;
  console.log(
    `${seeds - failed.size} of ${seeds} seeds clean: ${(simulatedMs / 3.6e6).toFixed(1)} simulated hours in ${cost}`,
  );
  return failed.size > 0 ? 1 : 0;
});
