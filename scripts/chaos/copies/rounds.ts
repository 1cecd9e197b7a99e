// A round takes all three services to another copy of their data.
import { setTimeout as sleep } from 'node:timers/promises';
import type { SnapshotRun, SnapshotView } from '../../../shared/api/snapshots.ts';
import type { Dice } from '../../sim/dice.ts';
import type { RoundKind } from '../settings.ts';
import type { Cluster } from './cluster.ts';
import { type FaultName, strike } from './faults.ts';
import type { Figures } from './figures.ts';
import { countMissing } from './history.ts';
import { removeLeftovers, wrongSuperseded } from './leftovers.ts';
import { type Service, STACK } from './services.ts';

const MAX_ATTEMPTS = 6;

export interface Round {
  cluster: Cluster;
  dice: Dice;
  figures: Figures;
  /** The faults that have yet to be started. */
  faults: FaultName[];
  hasFaults: boolean;
  /** The snapshots of each restore that was asked for. */
  restored: SnapshotView[];
}

/** Does `work` while the round's faults strike `hosts`. */
async function underFaults(round: Round, work: () => Promise<unknown>, hosts = round.cluster.hosts): Promise<void> {
  const { cluster, faults, dice } = round;
  const ended = new AbortController();
  await Promise.all([
    strike(cluster, faults.splice(0), { hosts, dice, ended: ended.signal }),
    work().finally(() => ended.abort()),
  ]);
}

/** Runs a command until it has had its effect. One that fails may have had it all the same, which `isDone` tells. */
async function repeat(
  { cluster, hasFaults }: Round,
  args: string[],
  isDone: (isSuccess: boolean, stdout: string) => Promise<boolean>,
): Promise<void> {
  const command = `berth ${args.join(' ')}`;
  for (let attempt = 1; attempt <= MAX_ATTEMPTS; attempt++) {
    const { code, stdout, stderr } = await cluster.tryBerth(...args);
    if (code !== 0 && !hasFaults) cluster.report.fail(`"${command}" failed, with no fault to excuse it: ${stderr}`);
    if (await isDone(code === 0, stdout)) return;
    cluster.report.count('commands that had to be repeated');
    await cluster.untilCopied();
  }
  throw new Error(`"${command}" has had no effect in ${MAX_ATTEMPTS} attempts`);
}

async function hostsOf(cluster: Cluster, services: Service[]): Promise<string[]> {
  await cluster.untilWriting(services);
  return Promise.all(services.map((service) => cluster.hostOf(service)));
}

/** Calls `work` for each host that has services, until each service has been on one. They are mostly all on the same. */
async function byHost({ cluster }: Round, work: (host: string, services: Service[]) => Promise<void>): Promise<void> {
  for (let left = cluster.services; left.length > 0; ) {
    const hosts = await hostsOf(cluster, cluster.services);
    const host = hosts[cluster.services.indexOf(left[0] as Service)] ?? '';
    const services = cluster.services.filter((_service, index) => hosts[index] === host);
    await work(host, services);
    left = left.filter((service) => !services.includes(service));
    if (left.length > 0) await cluster.untilCopied();
  }
}

async function restore(round: Round): Promise<void> {
  const { cluster, dice } = round;
  const { services } = cluster;
  const node = dice.chance(0.6) ? ['--node', dice.pick(cluster.hosts)] : [];
  let snapshots: SnapshotView[] = [];
  const forRestore = round.faults.splice(dice.between(0, round.faults.length));
  await underFaults(round, () =>
    repeat(round, ['snapshot', 'create', STACK, '--json'], async (isSuccess, stdout) => {
      if (isSuccess) ({ snapshots } = JSON.parse(stdout) as SnapshotRun);
      return isSuccess;
    }),
  );
  // A restore that did nothing would hold every transaction too. So there have to be some that it undoes.
  for (let count = 0; count < 2; count++) await cluster.untilWriting();
  const later = services.map(({ history }) => history.holdings);
  round.faults.push(...forRestore);
  await underFaults(round, () =>
    repeat(round, ['snapshot', 'restore', STACK, '--force', ...node], async (isSuccess) => {
      round.restored.push(...snapshots);
      await cluster.untilWriting();
      return isSuccess;
    }),
  );
  const hosts = await hostsOf(cluster, services);
  for (const [index, { name, history }] of services.entries()) {
    if (countMissing(later[index] ?? new Map(), history.holdings) === 0)
      cluster.report.fail(`${name} was restored, and still has what it wrote after the snapshot`);
    if (node[1] && hosts[index] !== node[1])
      cluster.report.fail(`${name} was restored on ${hosts[index]}, not ${node[1]}`);
  }
}

async function failover(round: Round): Promise<void> {
  const { cluster } = round;
  const before = await hostsOf(cluster, cluster.services);
  const failOver = (service: Service, index: number): Promise<void> =>
    repeat(round, ['failover', service.name], async () => (await hostsOf(cluster, [service]))[0] !== before[index]);
  await underFaults(round, () => Promise.all(cluster.services.map(failOver)));
}

async function move(round: Round): Promise<void> {
  const { cluster, dice } = round;
  // A move never overwrites an old copy.
  await removeLeftovers(cluster);
  const before = await hostsOf(cluster, cluster.services);
  const free = cluster.hosts.filter((host) => !before.includes(host));
  const to = dice.pick(free.length > 0 ? free : cluster.hosts);
  const moveOne = (service: Service): Promise<void> =>
    repeat(
      round,
      ['volume', 'move', service.data[0] ?? '', to],
      async () => (await hostsOf(cluster, [service]))[0] === to,
    );
  await underFaults(round, () =>
    Promise.all(cluster.services.filter((_each, index) => before[index] !== to).map(moveOne)),
  );
}

function drain(round: Round): Promise<void> {
  const { cluster } = round;
  return byHost(round, (host, services) =>
    underFaults(round, () =>
      repeat(round, ['node', 'drain', host], async () => {
        await repeat(round, ['node', 'activate', host], async (isSuccess) => isSuccess);
        return !(await hostsOf(cluster, services)).includes(host);
      }),
    ),
  );
}

/** Cuts the live host off, with or without killing all that runs on it, until its services write on their standbys. */
function lose(round: Round, isKilled: boolean): Promise<void> {
  const { cluster, figures, hasFaults } = round;
  const { lab, report } = cluster;
  return byHost(round, async (host, services) => {
    const others = cluster.hosts.filter((each) => each !== host);
    // Any moment between two copies.
    await sleep(round.dice.between(0, 2000));
    report.note(`LOSE ${host}`);
    figures.isNodeLost = true;
    await lab.cut(host);
    const lostMs = Date.now();
    if (isKilled) await Promise.all([cluster.daemon(host).kill(), lab.killHost(host)]);
    const takenOver = async (service: Service): Promise<void> => {
      await cluster.until(`${service.name} to fail over`, async () =>
        (await cluster.containersOf(service, others)).length > 0 ? [] : ['no other host runs it'],
      );
      await cluster.untilWriting([service]);
    };
    await underFaults(round, () => Promise.all(services.map(takenOver)), others);
    if (isKilled) await lab.startEngine(host);
    await lab.heal(host);
    cluster.daemon(host).start();
    await cluster.until(`${host} to return`, () => cluster.absentNodes());
    figures.isNodeLost = false;
    const judgeOne = async (service: Service): Promise<void> => {
      const { history } = service;
      const lostRun = history.acks.findLast(({ atMs }) => atMs <= lostMs)?.run;
      const index = history.acks.findLastIndex(({ run }) => run === lostRun);
      const [last, first] = history.acks.slice(index);
      if (!last || !first) throw new Error(`${service.name} has no transactions from both sides of its failover`);
      const kept = history.holdingsOf(first).get(last.run) ?? 0;
      const firstLost = history.acks.find(({ run, n }) => run === last.run && n > kept);
      const how = isKilled ? 'killed' : 'cut off';
      figures.add(
        `failover in s, ${hasFaults ? 'with' : 'without'} other faults: ${service.name}`,
        (first.atMs - lostMs) / 1000,
      );
      figures.add(`s of writes left on a host that was ${how}`, (last.atMs - (firstLost ?? last).atMs) / 1000);
      report.fail(...(await wrongSuperseded(cluster, service, host, history.holdingsOf(last))));
    };
    await Promise.all(services.map(judgeOne));
  });
}

export const ROUNDS: Record<RoundKind, (round: Round) => Promise<void>> = {
  restore,
  failover,
  cut: (round) => lose(round, false),
  kill: (round) => lose(round, true),
  drain,
  move,
};
