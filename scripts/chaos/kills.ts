import { setTimeout as sleep } from 'node:timers/promises';
import type { Etcd } from '../../manager/store/etcd/connection.ts';
import { LEADER_KEY } from '../../manager/store/etcd/writer.ts';
import type { ServiceView } from '../../shared/api/schemas.ts';
import { ManagerClient } from '../../shared/client/client.ts';
import { waitFor } from '../process.ts';
import { Dice } from '../sim/dice.ts';
import { compile, deploy, remove, scale } from './changes.ts';
import { type Change, Ledger, VERSION_LABEL } from './ledger.ts';
import { Loopback } from './loopback.ts';
import { insist } from './report.ts';
import type { Settings } from './settings.ts';

/** A deploy writes at least four records for each service, and etcd takes 128 operations and 1.5 MiB a transaction. */
const WRITERS = [
  { stack: 'small1', services: 1, paddingBytes: 0 },
  { stack: 'small2', services: 2, paddingBytes: 0 },
  { stack: 'small3', services: 3, paddingBytes: 0 },
  { stack: 'many', services: 70, paddingBytes: 0 },
  { stack: 'heavy', services: 8, paddingBytes: 100_000 },
];
const VERSION = 'VERSION-GOES-HERE';
const MAX_WRITING_MS = 400;

interface Writer {
  ledger: Ledger;
  next(client: ManagerClient): Change;
}

async function writerOf(site: Loopback, { stack, services, paddingBytes }: (typeof WRITERS)[number]): Promise<Writer> {
  const { folder, seed } = site.settings;
  const service = {
    image: 'box',
    environment: { VERSION, PADDING: 'x'.repeat(paddingBytes) },
    deploy: { replicas: 1, labels: { [VERSION_LABEL]: VERSION } },
  };
  const all = Object.fromEntries(Array.from({ length: services }, (_, index) => [`s${index}`, service]));
  const template = JSON.stringify(await compile(folder, stack, { services: all }));
  const dice = new Dice(`${seed} ${stack}`);
  let versions = 0;
  return {
    ledger: new Ledger(stack, site.report),
    next(client) {
      const roll = dice.next();
      if (roll < 0.1) return remove(client, stack);
      if (roll < 0.25) return scale(client, `${stack}_s0`, dice.between(0, 5));
      return deploy(client, JSON.parse(template.replaceAll(VERSION, `v${++versions}`)));
    },
  };
}

/** Spares the wait for the dead leader's lease, and etcd's quota: no leader lives long enough to compact. */
async function hurry(site: Loopback, etcd: Etcd): Promise<void> {
  const staged = (await etcd.list('staged/', true)).map((entry) => etcd.nameOf(entry));
  if (staged.length > 0)
    site.report.count(`kills while a large batch was being ${staged.includes('staged/whole') ? 'copied' : 'staged'}`);
  const leader = await etcd.get(LEADER_KEY);
  if (!leader) return;
  await etcd.ask((client) => client.leaseClient.leaseRevoke({ ID: leader.lease }).catch(() => undefined));
  await etcd.ask((client) => client.kv.compact({ revision: leader.mod_revision }).catch(() => undefined));
}

async function killOnce(site: Loopback, writers: Writer[], dice: Dice): Promise<void> {
  const { report, admin, etcd } = site;
  const { victim } = await site.leader();
  // Only the leader's address, or a writer would carry on with the next and hide what the kill had cost.
  const client = new ManagerClient({ ...site.credential, managers: [admin.address ?? ''] });
  let [isKilled, acknowledged] = [false, 0];
  const writing = writers.map(async ({ ledger, next }) => {
    let outcome: string | undefined;
    while (!isKilled && report.isClean) {
      outcome = await ledger.make(next(client));
      if (outcome === 'acknowledged') acknowledged++;
    }
    return outcome;
  });
  await waitFor('the first changes', () => acknowledged >= writers.length || !report.isClean);
  await sleep(dice.between(0, MAX_WRITING_MS));
  isKilled = true;
  await victim.kill();
  report.note(`KILLED ${victim.name}`);
  report.count('kills');
  if (etcd) await hurry(site, etcd);
  victim.start();
  const outcomes = await Promise.all(writing);
  client.close();
  if (outcomes.includes('unanswered')) report.count('kills with changes in flight');

  const services = await insist(() => admin.call<ServiceView[]>('GET', '/v1/services'));
  for (const { ledger } of writers) {
    report.fail(...ledger.compare(services));
    if (ledger.conclude(services)) report.count('changes unanswered that had counted, whole');
  }
}

/** Kills the leader again and again while clients write, and compares what the next one has with their answers. */
export function runKills(settings: Settings): Promise<boolean> {
  return Loopback.run(settings, 1, async (site) => {
    const writers = await Promise.all(WRITERS.map((kind) => writerOf(site, kind)));
    const dice = new Dice(`${settings.seed} kills`);
    for (let kills = 1; kills <= settings.kills && site.report.isClean; kills++) {
      await killOnce(site, writers, dice);
      if (kills % 20 === 0) site.report.say(`${kills} kills`);
    }
  });
}
