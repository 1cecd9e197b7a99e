// A bare VM joins with the printed line, and is then upgraded from the manager, which is on the hub.
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { Vm } from '../../scripts/vm/vm.ts';
import { begin, endProbes, get } from '../agent/hooks/network/lab.ts';
import { Cluster } from '../support/cluster.ts';
import { HUB, lab, runningContainers } from '../support/lab.ts';
import { NEXT, writePackage } from '../support/packages.ts';
import { expectEncrypted, expectTraffic, PAIR } from './pair.ts';
import { asUser, Client, containersOn, NODE_TIMEOUT, printJournalOnFailure } from './support.ts';

const cluster = new Cluster();
let vm: Vm;
let client: Client;
let paste: () => Promise<string>;
let screen: string;

beforeAll(async () => {
  vm = await Vm.create(lab, 'bare');
  await Promise.all([vm.boot(), cluster.start({ managerArgs: NODE_TIMEOUT })]);
  client = new Client({ BERTH_DATA_DIR: cluster.manager.dataDir });
  expect((await vm.try('command -v docker node npm')).stdout).toBe('');
  const [type, { command }] = await Promise.all([asUser(vm), client.json('token', 'agent')]);
  paste = () => type(`${command} --timeout 10m`);
  screen = await paste();
  await client.deploy('pair', PAIR);
});
printJournalOnFailure(() => vm);
afterAll(async () => {
  await vm?.remove();
  await cluster.close();
});

test('the printed line takes a bare Debian 13 to a ready node, and is safe to paste twice', async () => {
  expect(screen).toMatch(/Installing with apt: nodejs docker\.io.*This machine is the node vm, and is connected/s);
  await expectEncrypted(client);
  expect(await client.problems()).toEqual([]);

  const [{ id }, containers] = [await client.node('vm'), await containersOn(vm)];
  expect(await paste()).not.toContain('Installing with apt');
  expect(await client.node('vm')).toMatchObject({ id, connected: true });
  expect(await containersOn(vm)).toBe(containers);
  expect(await vm.sh('journalctl --all')).not.toContain('berth1_');
});

test('berth upgrade reaches the VM with no request lost, and the new version outlasts a power cut', async () => {
  await expectTraffic(client);
  const containers = [await containersOn(vm), await runningContainers()];
  onTestFinished(endProbes);
  const load = await begin(HUB, 'load', [get(lab.address('n1'), 8081, { path: '/', timeoutMs: 60_000 })]);
  await client.berth('upgrade', writePackage(cluster.dir), '--start-timeout', '10m', '--timeout', '30m');
  expect(Object.keys(await load.finish())).toEqual(['vm']);
  expect([await containersOn(vm), await runningContainers()]).toEqual(containers);

  await vm.cutPower();
  await vm.boot();
  await expectTraffic(client);
  expect(await client.node('vm')).toMatchObject({ agentVersion: NEXT, connected: true });
  expect(await vm.sh('berth --version')).toBe(NEXT);
});
