// The faults that strike during a round. Each heals by itself, and is too short to cost a service its lease.
import { setTimeout as sleep } from 'node:timers/promises';
import type { MoveView } from '../../../shared/api/volumes.ts';
import { frozenCgroupsOf } from '../../lab/freezer.ts';
import { HUB } from '../../lab/lab.ts';
import type { Dice } from '../../sim/dice.ts';
import { settle } from '../report.ts';
import type { Cluster } from './cluster.ts';

const MAX_DELAY_MS = 15_000;
/** About how long it takes to stop a service, and to put a copy in place. */
const SWITCH_MS = 4000;
const MAX_DOWN_MS = 2000;
const MAX_CUT_MS = 6000;
/** How long a fault waits for a pause to strike in. */
const PAUSE_WAIT_MS = 15_000;
/** How soon a pause has to end once its agent is dead. */
const THAW_MS = 5000;

/** Strikes one of the hosts. It gives false if it found nothing to strike. */
type Fault = (cluster: Cluster, hosts: string[], dice: Dice) => Promise<boolean>;

async function restart(cluster: Cluster, host: string, meanwhile: () => Promise<unknown>): Promise<boolean> {
  cluster.report.note(`KILL the daemon of ${host}`);
  await cluster.daemon(host).kill();
  await meanwhile();
  cluster.daemon(host).start();
  return true;
}

export const FAULTS = {
  'kill -9 of an agent': (cluster, hosts, dice) =>
    restart(cluster, dice.pick(hosts), () => sleep(dice.between(0, MAX_DOWN_MS))),

  'kill -9 of an agent in mid-pause': async (cluster, hosts) => {
    const frozenOn = (host: string): string[] => frozenCgroupsOf(`${cluster.lab.prefix}/${host}`);
    for (const endMs = performance.now() + PAUSE_WAIT_MS; performance.now() < endMs; await sleep(15)) {
      const host = hosts.find((each) => frozenOn(each).length > 0);
      if (!host) continue;
      return restart(cluster, host, async () => {
        const frozen = await settle(async () => frozenOn(host), THAW_MS, 50);
        cluster.report.fail(...frozen.map((cgroup) => `${cgroup} stays frozen after its agent's death`));
      });
    }
    return false;
  },

  'kill -9 of the manager': (cluster, _hosts, dice) => restart(cluster, HUB, () => sleep(dice.between(0, MAX_DOWN_MS))),

  'kill -9 of a container': async (cluster, hosts, dice) => {
    const service = dice.pick(cluster.services);
    const [container] = await cluster.containersOf(service, hosts);
    if (!container) return false;
    cluster.report.note(`KILL ${service.name} on ${container.host}`);
    return (await cluster.lab.run(container.host, ['docker', 'kill', container.id])).code === 0;
  },

  'a short cut of a host': async ({ lab, report }, hosts, dice) => {
    const [host, forMs] = [dice.pick(hosts), dice.between(500, MAX_CUT_MS)];
    report.note(`CUT ${host} for ${forMs} ms`);
    await lab.cut(host);
    await sleep(forMs);
    await lab.heal(host);
    return true;
  },
} satisfies Record<string, Fault>;

export type FaultName = keyof typeof FAULTS;

/** Waits until some move is stopping its services, making its last pass or placing its copy, or until the work has ended. */
async function untilSwitching(cluster: Cluster, ended: AbortSignal): Promise<void> {
  while (!ended.aborted) {
    const moves = await cluster.get<MoveView[]>('/v1/volume-moves').catch(() => []);
    if (moves.some(({ state }) => state === 'stopping')) return;
    await sleep(200);
  }
}

/** Strikes with each in turn. The switch to a copy is the shortest and riskiest part of the work, so half are aimed at it. */
export async function strike(
  cluster: Cluster,
  names: FaultName[],
  { hosts, dice, ended }: { hosts: string[]; dice: Dice; ended: AbortSignal },
): Promise<void> {
  for (const name of names) {
    const isAimed = dice.chance(0.5);
    if (isAimed) await untilSwitching(cluster, ended);
    await sleep(dice.between(0, isAimed ? SWITCH_MS : MAX_DELAY_MS), undefined, { signal: ended }).catch(
      () => undefined,
    );
    if (await FAULTS[name](cluster, hosts, dice)) cluster.report.count(`faults: ${name}`);
  }
}
