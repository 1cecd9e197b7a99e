import { setTimeout as sleep } from 'node:timers/promises';
import type { Bench } from '../bench.ts';
import type { Running, Site } from '../site.ts';
import { MANAGER, releaseOf, type Workload } from '../system.ts';

/** For a system to finish what it does after a start, so that the next run has the processor. */
const REST_MS = 300;

async function killEach(bench: Bench, sites: Site[], variant?: 'tuned' | 'network'): Promise<void> {
  const options = { isTuned: variant === 'tuned', isConnected: variant === 'network' };
  const usualRuns = ({ name }: Site): number => (variant ? 5 : { docker: 5, berth: 5, swarm: 2, nomad: 1 }[name]);
  const victims = new Map<Site, { workload: Workload; running: Running[] }>();
  // Each run has a container of its own, since a second crash is met with a back-off.
  await bench.together(sites, async (site) => {
    const workload = site.workload(bench.runsOr(usualRuns(site)), options);
    await site.deploy(workload);
    victims.set(site, { workload, running: await site.running(workload) });
  });
  await bench.inTurn(sites, usualRuns, async (site, run) => {
    const { workload, running } = victims.get(site) ?? {};
    const pid = running?.[run]?.info.State.Pid;
    if (!workload || !pid) throw new Error('no container is left to kill');
    await sleep(REST_MS);
    const sinceMs = Date.now();
    process.kill(pid, 'SIGKILL');
    const seconds = await site.events.secondsToStarts(releaseOf(workload), 1, sinceMs);
    bench.record('kill', site, seconds, variant);
  });
}

export async function kill(bench: Bench): Promise<void> {
  await killEach(bench, bench.sites());
  await killEach(bench, bench.sites('swarm', 'nomad'), 'tuned');
  await killEach(bench, bench.sites('docker'), 'network');
}

async function cutOnce(bench: Bench, site: Site, isTuned: boolean): Promise<void> {
  const { lab } = site;
  const workload = site.workload(lab.hosts.length, { isTuned });
  await site.deploy(workload);
  const host = (await site.running(workload)).findLast((each) => each.host !== MANAGER)?.host;
  if (!host) throw new Error('no worker was given a container');
  await lab.cut(host);
  try {
    const seconds = await site.events.secondsToStarts(releaseOf(workload), 1, Date.now());
    bench.record('cut', site, seconds, isTuned ? 'tuned' : undefined);
  } finally {
    await lab.heal(host);
  }
  await site.ready();
  await site.clear();
}

/** The systems take this one side by side, each in its own lab: nearly all of it is waiting for a timeout. */
export async function cut(bench: Bench): Promise<void> {
  await bench.together(bench.sites('berth', 'swarm', 'nomad'), async (site) => {
    // The time depends on where in its heartbeat's period the host is cut off.
    const runs = bench.runsOr(3);
    for (let run = 0; run < runs; run++) await cutOnce(bench, site, false);
    if (!site.system.shortenTimeout) return;
    await site.system.shortenTimeout();
    for (let run = 0; run < runs; run++) await cutOnce(bench, site, true);
  });
}
