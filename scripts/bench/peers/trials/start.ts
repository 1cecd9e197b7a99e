import type { Bench } from '../bench.ts';
import type { Site } from '../site.ts';

async function start(bench: Bench, replicas: 1 | 30, usualRuns: (site: Site) => number): Promise<void> {
  const row = `start-${replicas}` as const;
  const step = async (site: Site, run: number): Promise<void> => {
    bench.record(row, site, await site.deploy(site.workload(replicas)));
    await site.clear();
    const networkRuns = { docker: Infinity, swarm: replicas === 1 ? 3 : 1, berth: 0, nomad: 0 }[site.name];
    if (run >= networkRuns) return;
    bench.record(row, site, await site.deploy(site.workload(replicas, { isConnected: true })), 'network');
    await site.clear();
  };
  await bench.inTurn(bench.sites(), usualRuns, step);
}

export function startOne(bench: Bench): Promise<void> {
  return start(bench, 1, () => 9);
}

export function startThirty(bench: Bench): Promise<void> {
  return start(bench, 30, ({ name }) => (name === 'nomad' ? 1 : 3));
}

/** Like `startOne`, but from the start of the system's own command. */
export async function startByCommand(bench: Bench): Promise<void> {
  const step = async (site: Site): Promise<void> => {
    const workload = site.workload(1);
    const command = await site.system.deployCommand(workload);
    bench.record('command', site, await site.time(workload, () => site.run(command)));
    await site.settle(workload);
  };
  await bench.inTurn(
    bench.sites(),
    () => 3,
    step,
    () => bench.clear(),
  );
}
