// `npm run bench`: the same work through Berth, Swarm, Nomad and Docker alone. docs/performance.md has the method.
import { existsSync } from 'node:fs';
import { access, constants, mkdir, writeFile } from 'node:fs/promises';
import { cpus, release, totalmem } from 'node:os';
import { dirname, join } from 'node:path';
import { ROOT } from '../../checkout.ts';
import { mainWith } from '../../flags.ts';
import { Bench } from './bench.ts';
import { chart } from './chart.ts';
import { churn } from './churn.ts';
import { withSites } from './labs.ts';
import { publishResults, publishSection } from './publish.ts';
import { report } from './report.ts';
import { load, merge, type Results, type SystemName, textOf } from './results.ts';
import { readSettings, type Settings, type TrialName, USAGE } from './settings.ts';
import type { Site } from './site.ts';
import { boot } from './trials/boot.ts';
import { cutWithImage, redeploy } from './trials/images.ts';
import { cut, kill } from './trials/recover.ts';
import { idle, list } from './trials/rest.ts';
import { roll } from './trials/roll.ts';
import { startByCommand, startOne, startThirty } from './trials/start.ts';
import { throughput } from './trials/throughput.ts';

const DOCS = join(ROOT, 'docs');

const TRIALS: Record<TrialName, (bench: Bench) => Promise<void>> = {
  'start-1': startOne,
  command: startByCommand,
  'start-30': startThirty,
  idle,
  list,
  throughput,
  kill,
  roll,
  redeploy,
  boot,
  'cut-image': cutWithImage,
  cut,
};

function thisMachine(): string {
  const memory = `${Math.round(totalmem() / 2 ** 30)} GiB`;
  return `${cpus().length} cores of ${cpus()[0]?.model.trim()}, ${memory}, Linux ${/^\d+\.\d+/.exec(release())?.[0]}`;
}

function announce(what: string): void {
  console.error(`[${Math.round(process.uptime())} s] ${what}`);
}

/** Adds to `results`, and has them saved after each trial. Gives what failed. */
function measure(settings: Settings, results: Results, save: () => Promise<unknown>): Promise<string[]> {
  const { systems, trials } = settings;
  const hasSpare = systems.includes('nomad') && trials.includes('idle') && trials.includes('roll');
  const hasReleased = systems.includes('berth') && trials.includes('redeploy');
  const extra: SystemName[] = [...(hasSpare ? ['nomad' as const] : []), ...(hasReleased ? ['berth' as const] : [])];
  return withSites([...systems, ...extra], async (sites, stop) => {
    const versions = await Promise.all(sites.map(async (site) => [site.name, await site.open()]));
    results.versions = Object.fromEntries(versions.slice(0, systems.length));
    const bench = new Bench(sites, results, settings.runs, stop);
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
  const save = async (): Promise<Results> => {
    const merged = parts.reduce(merge);
    await writeFile(out, textOf(merged));
    await writeFile(drawing, chart(merged));
    return merged;
  };
  // Before the long part, so that it doesn't end in a file that can't be merged or written.
  parts.reduce(merge);
  if (existsSync(out) && !settings.from.includes(out))
    throw new Error(`${out} is there already. Name a new file, or add to this one with --from`);
  await mkdir(dirname(out), { recursive: true });
  await access(dirname(out), constants.W_OK);
  if (isMeasuring) announce(`starting the labs; each finished row is saved in ${out}`);
  const failures = isMeasuring ? await measure(settings, fresh, save) : [];
  const results = await save();
  console.log(`\n${report(results)}\n\nThe results are in ${out}, and the chart in ${drawing}.`);
  for (const failure of failures) console.error(`error: ${failure}`);
  if (settings.publish) await publishResults(DOCS, results);
  return failures.length > 0 ? 1 : 0;
}

async function watchChurn(settings: Settings, minutes: number): Promise<number> {
  const { text, isFlat } = await withSites(['berth'], async (sites) => {
    const site = sites[0] as Site;
    await site.open();
    return churn(site, minutes);
  });
  console.log(`\n${text}`);
  if (settings.publish) await publishSection(join(DOCS, 'reference/measurements.md'), 'churn', text);
  return isFlat ? 0 : 1;
}

await mainWith(USAGE, readSettings, (settings) =>
  settings.churnMinutes ? watchChurn(settings, settings.churnMinutes) : compare(settings),
);
// A trial that was interrupted would go on waiting for a lab that has gone.
process.stdout.write('', () => process.exit());
