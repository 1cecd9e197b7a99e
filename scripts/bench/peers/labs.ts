import { once } from 'node:events';
import { condaProgram } from '../../conda.ts';
import { Lab } from '../../lab/lab.ts';
import { removeOrphanedTestLabs, TEST_LAB } from '../../lab/orphans.ts';
import { cgroupsOf, teardown } from '../../lab/teardown.ts';
import { install, isRoot, LAB_PROGRAMS } from '../../packages.ts';
import { STOP_SIGNALS } from '../../process.ts';
import { buildReleaseIn } from '../../releases.ts';
import type { SystemName } from './results.ts';
import { Site } from './site.ts';
import type { System } from './system.ts';
import { Berth } from './systems/berth.ts';
import { BareDocker } from './systems/docker.ts';
import { NOMAD_CGROUPS, Nomad } from './systems/nomad.ts';
import { Swarm } from './systems/swarm.ts';

/** The release that the present code is compared with, where no other system does the same job. */
const RELEASED = '0.6.0';

const MAKERS: Record<SystemName, (lab: Lab) => Promise<System>> = {
  docker: async (lab) => new BareDocker(lab),
  berth: async (lab) => new Berth(lab),
  swarm: async (lab) => new Swarm(lab),
  nomad: async (lab) => new Nomad(lab, await condaProgram('nomad')),
};

/**
 * Gives each system a lab while `work` runs. A second `berth` is the released one. At Ctrl-C it takes the labs down and
 * rejects, with `work` still pending.
 */
export async function withSites<Result>(
  systems: SystemName[],
  work: (sites: Site[], stop: AbortSignal) => Promise<Result>,
): Promise<Result> {
  if (process.platform !== 'linux' || !isRoot()) throw new Error('the lab needs root on Linux');
  await install([...LAB_PROGRAMS, 'iperf3']);
  await removeOrphanedTestLabs();
  const stop = new AbortController();
  for (const signal of STOP_SIGNALS) process.on(signal, () => stop.abort(new Error('interrupted')));
  // Those that are there already belong to a Nomad of the machine's own.
  const cgroups = systems.includes('nomad') ? NOMAD_CGROUPS.filter((name) => cgroupsOf(name).length === 0) : [];
  const labs: Lab[] = [];
  const making = systems.map(async (name, index) => {
    const lab = await Lab.up(`${TEST_LAB}-${name}${index}`);
    labs.push(lab);
    if (name !== 'berth' || systems.indexOf(name) === index) return new Site(name, lab, await MAKERS[name](lab));
    return new Site(name, lab, new Berth(lab, { version: RELEASED, folder: buildReleaseIn(lab.dir, RELEASED) }));
  });
  try {
    await Promise.allSettled(making);
    stop.signal.throwIfAborted();
    const interrupted = once(stop.signal, 'abort').then(() => Promise.reject(stop.signal.reason));
    return await Promise.race([Promise.all(making).then((sites) => work(sites, stop.signal)), interrupted]);
  } finally {
    await Promise.all(labs.map((lab) => lab.down()));
    for (const name of cgroups) await teardown(name);
  }
}
