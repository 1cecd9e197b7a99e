import { BUSYBOX } from '../../../busybox.ts';
import type { Bench } from '../bench.ts';
import { addressOf, type Site } from '../site.ts';
import { PORT, type Workload } from '../system.ts';

const REPLICAS = 12;

/** Opens a connection to each container, which stays until that has stopped. */
async function holdConnections(site: Site, workload: Workload): Promise<void> {
  for (const running of await site.running(workload))
    site.lab.spawn(running.host, [BUSYBOX, 'nc', addressOf(running), String(PORT)], { stdio: 'pipe' });
}

/** Nomad's first deployment would be as slow as its roll, and is not what is measured. */
function firstWorkload(site: Site): Workload {
  return site.workload(REPLICAS, { isTuned: site.name === 'nomad' });
}

function update(site: Site, workload: Workload, isTuned = false): Promise<number> {
  return site.deploy(Object.assign(workload, { version: workload.version + 1, isTuned }));
}

/** With its defaults Nomad takes over two minutes, nearly all of it waiting. */
export async function rollSpare(bench: Bench): Promise<void> {
  await bench.together(bench.spare ? [bench.spare] : [], async (site) => {
    const workload = firstWorkload(site);
    await site.deploy(workload);
    for (let run = 0; run < bench.runsOr(1); run++) bench.record('roll', site, await update(site, workload));
    await site.clear();
  });
}

export async function roll(bench: Bench): Promise<void> {
  const sites = bench.sites('berth', 'swarm', 'nomad');
  const workloads = new Map(sites.map((site) => [site, firstWorkload(site)]));
  const workloadOf = (site: Site): Workload => workloads.get(site) as Workload;
  const once = (): number => 1;

  await bench.together(sites, (site) => site.deploy(workloadOf(site)));
  await bench.inTurn(bench.sites('nomad'), once, async (site) =>
    bench.record('roll', site, await update(site, workloadOf(site), true), 'tuned'),
  );
  await bench.inTurn(bench.sites('berth'), once, async (site) => {
    await holdConnections(site, workloadOf(site));
    bench.record('roll', site, await update(site, workloadOf(site)), 'held');
  });
  await bench.inTurn(
    bench.spare ? bench.sites('berth', 'swarm') : sites,
    ({ name }) => (name === 'nomad' ? 1 : 3),
    async (site) => bench.record('roll', site, await update(site, workloadOf(site))),
  );
}
