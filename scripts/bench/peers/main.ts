// `npm run bench`: the same work through Berth, Swarm, Nomad and Docker alone. docs/performance.md has the method.
import { mkdir, readFile, writeFile } from 'node:fs/promises';
import { cpus, release, totalmem } from 'node:os';
import { basename, dirname, join } from 'node:path';
import { messageOf } from '../../../shared/errors.ts';
import { ROOT } from '../../checkout.ts';
import { main } from '../../process.ts';
import { Bench } from './bench.ts';
import { chart } from './chart.ts';
import { churn } from './churn.ts';
import { withSites } from './labs.ts';
import { report, splice } from './report.ts';
import { merge, Results } from './results.ts';
import { readSettings, type Settings, type TrialName, USAGE } from './settings.ts';
import type { Site } from './site.ts';
import { cut, kill } from './trials/recover.ts';
import { idle, list } from './trials/rest.ts';
import { roll } from './trials/roll.ts';
import { startByCommand, startOne, startThirty } from './trials/start.ts';
import { throughput } from './trials/throughput.ts';

const PAGE = join(ROOT, 'docs/performance.md');
const CHART = join(ROOT, 'docs/performance.svg');

const TRIALS: Record<TrialName, (bench: Bench) => Promise<void>> = {
  'start-1': startOne,
  command: startByCommand,
  'start-30': startThirty,
  idle,
  list,
  throughput,
  kill,
  roll,
  cut,
};

function thisMachine(): string {
  const memory = `${Math.round(totalmem() / 2 ** 30)} GiB`;
  return `${cpus().length} cores of ${cpus()[0]?.model.trim()}, ${memory}, Linux ${/^\d+\.\d+/.exec(release())?.[0]}`;
}

function announce(what: string): void {
  console.error(`[${Math.round(process.uptime())} s] ${what}`);
}

async function load(file: string): Promise<Results> {
  try {
    return Results.parse(JSON.parse(await readFile(file, 'utf8')));
  } catch (error) {
    throw new Error(`can't read results from ${file}: ${messageOf(error)}`);
  }
}

async function publish(section: string, text: string): Promise<void> {
  await writeFile(PAGE, splice(await readFile(PAGE, 'utf8'), section, text));
}

/** Adds to `results`, and has them saved after each trial. Gives what failed. */
function measure(settings: Settings, results: Results, save: () => Promise<void>): Promise<string[]> {
  announce('starting the labs');
  const { systems, trials } = settings;
  const hasSpare = systems.includes('nomad') && trials.includes('idle') && trials.includes('roll');
  return withSites(hasSpare ? [...systems, 'nomad'] : systems, async (sites) => {
    const versions = await Promise.all(sites.map(async (site) => [site.name, await site.open()]));
    results.versions = Object.fromEntries(versions);
    const bench = new Bench(sites, results, settings.runs);
    for (const name of trials) {
      await bench.reset();
      announce(name);
      await TRIALS[name](bench);
      await save();
    }
    announce('removing the labs');
    return bench.failures;
  });
}

async function compare(settings: Settings): Promise<number> {
  const stamp = new Date().toISOString().replace(/\D/g, '').slice(0, 14);
  const out = settings.out ?? join(ROOT, `.berth/bench/${stamp}.json`);
  const drawing = `${out.replace(/\.json$/, '')}.svg`;
  const fresh: Results = { machine: thisMachine(), versions: {}, samples: {} };
  const isMeasuring = settings.trials.length > 0;
  const parts = [...(await Promise.all(settings.from.map(load))), ...(isMeasuring ? [fresh] : [])];
  const save = async (): Promise<void> => {
    await writeFile(out, `${JSON.stringify(parts.reduce(merge), null, 2)}\n`);
    await writeFile(drawing, chart(parts.reduce(merge)));
  };
  await mkdir(dirname(out), { recursive: true });
  // Before the long part, so that it doesn't end in a file that can't be written or merged.
  await save();
  const failures = isMeasuring ? await measure(settings, fresh, save) : [];
  const results = parts.reduce(merge);
  console.log(`\n${report(results)}\n\nThe results are in ${out}, and the chart in ${drawing}.`);
  if (settings.publish) {
    await writeFile(CHART, chart(results));
    await publish('peers', `![The figures below, as bars](${basename(CHART)})\n\n${report(results)}`);
  }
  for (const failure of failures) console.error(`error: ${failure}`);
  return failures.length > 0 ? 1 : 0;
}

async function watchChurn(settings: Settings, minutes: number): Promise<number> {
  const { text, isFlat } = await withSites(['berth'], async (sites) => {
    const site = sites[0] as Site;
    await site.open();
    return churn(site, minutes);
  });
  console.log(`\n${text}`);
  if (settings.publish) await publish('churn', text);
  return isFlat ? 0 : 1;
}

await main(async () => {
  const args = process.argv.slice(2);
  let settings: Settings;
  try {
    settings = readSettings(args, process.env.INIT_CWD ?? process.cwd());
  } catch (error) {
    const isHelp = args.includes('--help');
    console.error(isHelp ? USAGE : `error: ${messageOf(error)}\n${USAGE}`);
    return isHelp ? 0 : 2;
  }
  return settings.churnMinutes ? watchChurn(settings, settings.churnMinutes) : compare(settings);
});
// A trial that was interrupted would go on waiting for a lab that has gone.
process.stdout.write('', () => process.exit());
