import { parseArgs } from 'node:util';
import { mainWith, numberOf } from '../flags.ts';
import { run } from './run.ts';
import { scenarioOf } from './scenario.ts';
import { describeFailure, shrink } from './shrink.ts';

const USAGE = 'Usage: npm run sim -- [--seeds N] [--from SEED] [--story] [--keep-going]';
const MOST = 1e15;

function readFlags(args: string[]): { seeds: number; from: number; story: boolean; keepsGoing: boolean } {
  const { values } = parseArgs({
    args,
    options: {
      seeds: { type: 'string', default: '1000' },
      from: { type: 'string', default: '1' },
      story: { type: 'boolean' },
      'keep-going': { type: 'boolean' },
    },
  });
  const [seeds, from] = [numberOf('seeds', values.seeds, 1, MOST), numberOf('from', values.from, 0, MOST)];
  return { seeds, from, story: values.story === true, keepsGoing: values['keep-going'] === true };
}

await mainWith(USAGE, readFlags, async ({ seeds, from, story, keepsGoing }) => {
  const counts = new Map<string, number>();
  let simulatedMs = 0;
  let failures = 0;
  for (let seed = from; seed < from + seeds; seed++) {
    const scenario = scenarioOf(seed);
    const { violation, reached, ...result } = await run(scenario);
    simulatedMs += result.simulatedMs;
    for (const situation of reached) counts.set(situation, (counts.get(situation) ?? 0) + 1);
    if (story) {
      const told = violation ? await shrink(scenario, violation) : scenario;
      console.log([...told.hosts.map((host) => JSON.stringify(host)), ...(await run(told, true)).story].join('\n'));
      if (violation) return 1;
    } else if (violation && keepsGoing) {
      failures++;
      console.log(`seed ${seed} breaks "${violation.invariant}": ${violation.message}`);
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
    `${seeds - failures} of ${seeds} seeds clean: ${(simulatedMs / 3.6e6).toFixed(1)} simulated hours in ${cost}`,
  );
  return failures > 0 ? 1 : 0;
});
