import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { DEFAULT_PORT } from '../../../../shared/util/address.ts';
import type { Command } from '../../../process.ts';
import type { Bench } from '../bench.ts';
import { ownOf, processesOn, rssWithoutRepeats, total, type Usage } from '../processes.ts';
import type { Site } from '../site.ts';
import { MANAGER } from '../system.ts';
import { rollSpare } from './roll.ts';

const PER_HOST = 10;
/** Berth's helpers outlive its agent, so they need not be its children. */
const HELPERS = /^(berth-|wireguard-go)/;
const ONE_REQUEST = fileURLToPath(new URL('../one-request.js', import.meta.url));
/** Nomad's deployment ends 10 s after its last task has started, and V8 collects garbage for half a minute. */
const SETTLE_MS = 40_000;
/** Twice the longest period of anything that an idle Berth does often. */
const IDLE_MS = 60_000;

function recordMemory(bench: Bench, site: Site, host: string, processes: Usage[]): void {
  const own = ownOf(processes);
  const engine = total(
    processes.filter(({ name }) => name === 'dockerd'),
    'rssMiB',
  );
  const figures: [variant: string | undefined, mib: number][] = [[undefined, total(own, 'rssMiB')]];
  const daemons = own.filter(({ name, parent }) => !HELPERS.test(name) && !own.some(({ pid }) => pid === parent));
  figures.push(['alone', total(daemons, 'rssMiB')], ['shared', rssWithoutRepeats(own)]);
  for (const [variant, mib] of figures) {
    if (own.length > 0) bench.record(host === MANAGER ? 'rss-manager' : 'rss-worker', site, mib, variant);
    if (host !== MANAGER && variant === 'shared') bench.record('rss-host', site, engine + mib);
  }
}

async function watchIdle(bench: Bench): Promise<void> {
  await sleep(SETTLE_MS);
  await bench.together(bench.sites(), async (site) => {
    const { lab } = site;
    const starts = lab.hosts.map((host) => ({ host, before: processesOn(lab, host), sinceMs: performance.now() }));
    await sleep(IDLE_MS);
    let writtenBytes = 0;
    for (const { host, before, sinceMs } of starts) {
      const after = processesOn(lab, host);
      // One that ended meanwhile is in its parent's figures, or was never the host's work.
      const growth = (field: 'cpuMs' | 'writtenBytes'): number => total(after, field) - total(before, field);
      const percent = (100 * growth('cpuMs')) / (performance.now() - sinceMs);
      bench.record(host === MANAGER ? 'cpu-manager' : 'cpu-worker', site, percent);
      recordMemory(bench, site, host, after);
      writtenBytes += growth('writtenBytes');
    }
    bench.record('written', site, writtenBytes / 1024);
  });
}

/** All systems idle through the same minute. Each worker counts as a run. */
export async function idle(bench: Bench): Promise<void> {
  await bench.together(bench.sites(), (site) => site.deploy(site.workload(PER_HOST * site.lab.hosts.length)));
  await Promise.all([watchIdle(bench), rollSpare(bench)]);
}

export async function list(bench: Bench): Promise<void> {
  await bench.together(bench.sites(), async (site) => {
    await site.deploy(site.workload(site.lab.hosts.length));
    await site.run(site.system.listCommand);
  });
  const time = async (site: Site, command: Command, variant?: string): Promise<void> => {
    const sinceMs = performance.now();
    await site.run(command);
    bench.record('list', site, performance.now() - sinceMs, variant);
  };
  const step = async (site: Site): Promise<void> => {
    await time(site, site.system.listCommand);
    if (site.name !== 'berth') return;
    const request: Command = [process.execPath, ONE_REQUEST, site.lab.address(MANAGER), String(DEFAULT_PORT)];
    await time(site, request, 'request');
    await time(site, [...request, 'lean'], 'lean');
  };
  await bench.inTurn(bench.sites(), () => 11, step);
}
