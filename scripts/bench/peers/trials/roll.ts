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

export async function roll(bench: Bench): Promise<void> {
  const sites = bench.sites('berth', 'swarm', 'nomad');
  // Nomad's first deployment would take as long with its default, and is not what is measured.
  const workloads = new Map(sites.map((site) => [site, site.workload(REPLICAS, { isTuned: site.name === 'nomad' })]));
  const workloadOf = (site: Site): Workload => workloads.get(site) as Workload;
  const next = (site: Site, isTuned: boolean): Promise<number> =>
    site.deploy(Object.assign(workloadOf(site), { version: workloadOf(site).version + 1, isTuned }));
  const once = (): number => 1;

  await bench.together(sites, (site) => site.deploy(workloadOf(site)));
  await bench.inTurn(bench.sites('nomad'), once, async (site) =>
    bench.record('roll', site, await next(site, true), 'tuned'),
  );
  await bench.inTurn(bench.sites('berth'), once, async (site) => {
    await holdConnections(site, workloadOf(site));
    bench.record('roll', site, await next(site, false), 'held');
  });
  await bench.inTurn(
    sites,
    ({ name }) => (name === 'berth' ? 3 : 1),
    async (site) => bench.record('roll', site, await next(site, false)),
  );
}
