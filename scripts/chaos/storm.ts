// The run itself, which main.ts starts on the lab's network with the lab's name and the settings.
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { messageOf } from '../../shared/util/errors.ts';
import { Lab } from '../lab/lab.ts';
import { remove } from './changes.ts';
import { lostChanges, servicesOf, wrongAnswers, wrongContainers } from './checks.ts';
import { emptyInventory, inventory, leaks } from './leaks.ts';
import { addFloatingAddress, watchWire, wrongNetwork } from './network.ts';
import { plantInStack, plantLeaks } from './plants.ts';
import { insist, Report, settle } from './report.ts';
import { type Blow, describe, LEADER, scheduleOf } from './schedule.ts';
import type { Settings } from './settings.ts';
import { Site } from './site.ts';
import { Tenant } from './tenant.ts';

const TENANTS = 3;
/** For each thing that the healed cluster has to get done. The longest back-off of a task is well below it. */
const SETTLE_MS = 180_000;
/** For all but the faults. An engine that never answers would otherwise hold the run for ever. */
const SPARE_MS = 20 * 60_000;

async function strikeAll(site: Site, blows: Blow[], startMs: number): Promise<void> {
  const { report } = site;
  for (const blow of blows) {
    await sleep(Math.max(0, startMs + blow.atMs - performance.now()));
    if (!report.isClean) return;
    const host = blow.host === LEADER ? ((await site.leaderHost()) ?? site.managerHosts[0] ?? '') : blow.host;
    report.note(`STRIKE ${describe({ ...blow, host })}`);
    const heal = await blow.fault.strike(site, host, blow.amount);
    await sleep(blow.forMs);
    await heal();
    report.note(`HEALED ${blow.fault.name} (${host})`);
    report.count(`faults: ${blow.fault.name}`);
  }
}

/** The first finding ends it, so that the logs end near the cause. */
async function rage(site: Site, tenants: Tenant[], lanes: Blow[][]): Promise<void> {
  const startMs = performance.now();
  const over = new AbortController();
  const faults = Promise.all(lanes.map((blows) => strikeAll(site, blows, startMs))).finally(() => over.abort());
  await Promise.all([faults, ...tenants.map((tenant) => tenant.work(over.signal))]);
}

async function check({ report }: Site, claim: string, look: () => Promise<string[]>, ms = SETTLE_MS): Promise<void> {
  const startMs = performance.now();
  if (report.isClean) report.fail(...(await settle(look, ms)));
  if (!report.isClean) throw new Error(`not shown: ${claim}`);
  report.say(`ok: ${claim} (${((performance.now() - startMs) / 1000).toFixed(1)} s)`);
}

async function deployAll(tenants: Tenant[]): Promise<void> {
  for (const tenant of tenants)
    await insist(async () => {
      if ((await tenant.deploy()) !== 'acknowledged') throw new Error(`${tenant.stack} can't be deployed`);
    });
}

async function removeAll(site: Site, tenants: Tenant[]): Promise<string[]> {
  const stacks = new Set((await servicesOf(site)).map(({ stack }) => stack));
  for (const { stack, client, ledger } of tenants) if (stacks.has(stack)) await ledger.make(remove(client, stack));
  return [...stacks].map((stack) => `${stack} is still there`);
}

async function run(site: Site): Promise<void> {
  const { settings } = site;
  const lanes = scheduleOf(settings, site.hosts);
  for (const blow of lanes.flat().sort((a, b) => a.atMs - b.atMs)) console.log(describe(blow));
  await watchWire(site);
  await site.start();
  await addFloatingAddress(site);
  const before = await emptyInventory(site);
  const tenants = Array.from({ length: TENANTS }, (_, index) => new Tenant(site, index));
  await deployAll(tenants);
  await check(site, 'the stacks serve before any fault', () => wrongAnswers(site, tenants));

  await rage(site, tenants, lanes);
  await check(site, 'every node and manager is back', () => site.absentees());
  await check(site, 'every acknowledged change is there', () => lostChanges(site, tenants), 10_000);
  await check(site, 'exactly the desired containers run', () => wrongContainers(site));
  const stacks = new Set((await insist(() => servicesOf(site))).map(({ stack }) => stack));
  await deployAll(tenants.filter(({ stack }) => !stacks.has(stack)));
  await check(site, 'every node serves the latest secrets, and all that the volumes ever had', async () => [
    ...(await wrongContainers(site)),
    ...(await wrongAnswers(site, tenants)),
  ]);
  await check(site, 'the network is whole, and has never been in plain text', () => wrongNetwork(site));
  await check(site, 'those checks find planted faults', () => plantInStack(site, tenants[0] as Tenant), 0);
  await check(site, 'the stacks can be removed', () => removeAll(site, tenants));
  await check(site, 'nothing has leaked', async () => leaks(before, await inventory(site)));
  await check(site, 'that check finds planted leaks', () => plantLeaks(site, before), 0);
}

async function keepEvidence({ admin, lab, hosts, settings }: Site): Promise<void> {
  const keep = async (name: string, text: () => Promise<string>): Promise<void> =>
    writeFile(join(settings.folder, name), await text().catch(messageOf));
  const routes = { services: '', tasks: '?all=true', nodes: '' };
  await Promise.all([
    ...Object.entries(routes).map(([route, query]) =>
      keep(`${route}.json`, async () => JSON.stringify(await admin.call('GET', `/v1/${route}${query}`), null, 1)),
    ),
    ...hosts.map((host) =>
      keep(`${host}.txt`, () => lab.output(host, ['sh', '-c', 'docker ps -a; ip -d link; nft list ruleset'])),
    ),
  ]);
}

const [labName = '', settingsText = ''] = process.argv.slice(2);
const settings = JSON.parse(settingsText) as Settings;
const site = new Site(new Lab(labName), settings, new Report(settings.folder));
const overdue = sleep(settings.durationMs + SPARE_MS).then(() => Promise.reject(new Error('the run is overdue')));
await Promise.race([run(site), overdue]).catch((error: unknown) => site.report.fail(messageOf(error)));
if (!site.report.isClean) await keepEvidence(site);
await site.stop();
site.report.sayCounts();
process.exit(site.report.isClean ? 0 : 1);
