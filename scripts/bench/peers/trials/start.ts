import type { Bench } from '../bench.ts';
import type { Site } from '../site.ts';

export async function startOne(bench: Bench): Promise<void> {
  const step = async (site: Site): Promise<void> => bench.record('start-1', site, await site.deploy(site.workload(1)));
  await bench.inTurn(
    bench.sites(),
    () => 7,
    step,
    () => bench.clear(),
  );
}

export async function startThirty(bench: Bench): Promise<void> {
  const step = async (site: Site): Promise<void> =>
    bench.record('start-30', site, await site.deploy(site.workload(30)));
  await bench.inTurn(
    bench.sites(),
    ({ name }) => (name === 'nomad' ? 1 : 3),
    step,
    () => bench.clear(),
  );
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
