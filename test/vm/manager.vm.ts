// The VM runs `berth install up`, first of 0.6.0. The lab's n1 is its worker.
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { ROOT } from '../../scripts/checkout.ts';
import { Vm } from '../../scripts/vm/vm.ts';
import { VERSION } from '../../shared/util/version.ts';
import { Daemon } from '../support/daemon.ts';
import { BOX_1, lab, resetLab, runningContainers } from '../support/lab.ts';
import { buildRelease } from '../support/releases.ts';
import { installPackage, pack } from './packages.ts';
import { expectEncrypted, expectTraffic, PAIR } from './pair.ts';
import {
  Client,
  containersOn,
  leftovers,
  NODE_TIMEOUT,
  patiently,
  printJournalOnFailure,
  turnUfwOn,
} from './support.ts';

let vm: Vm;
let client: Client;
let agent: Daemon;
/** The containers that 0.6.0 started. */
let original: unknown;

const containers = async () => [await containersOn(vm), await runningContainers()];

beforeAll(async () => {
  const old = buildRelease('0.6.0');
  vm = await Vm.create(lab, 'prepared');
  const [oldFile, newFile] = await Promise.all([pack(old), pack(), vm.boot()]);
  await installPackage(vm, oldFile);
  await vm.sh(`berth install up ${NODE_TIMEOUT.join(' ')} --timeout 10m`);
  client = new Client({ BERTH_TOKEN: await vm.sh('berth token admin') }, old);
  const args = ['agent', '--join', await client.berth('token', 'agent')];
  agent = new Daemon({ host: 'n1', dataDir: join(lab.dir, 'worker'), args, build: old }).start();
  await client.deploy('pair', PAIR);
  await expectTraffic(client);
  expect(await client.json('node', 'ls')).toMatchObject([{ agentVersion: '0.6.0' }, { agentVersion: '0.6.0' }]);
  original = await containers();

  await installPackage(vm, newFile);
  await vm.sh('berth install up --timeout 10m');
  client.build = ROOT;
  await Object.assign(agent, { build: ROOT, args: ['agent'] }).restart();
  const upgraded = { agentVersion: VERSION, connected: true, network: { encryption: 'on' } };
  await patiently(async () => expect(await client.json('node', 'ls')).toMatchObject([upgraded, upgraded]));
});
printJournalOnFailure(() => vm);
afterAll(async () => {
  await vm?.remove();
  await agent?.kill();
  await resetLab();
});

test('an upgrade from 0.6.0 recreates no container, and turns encryption on', async () => {
  await client.deploy('pair', PAIR);
  await expectEncrypted(client);
  expect(await containers()).toEqual(original);
});

test("ufw: after doctor's advice, the worker and the commands reach the manager", async () => {
  expect(await turnUfwOn(vm)).toEqual(['sudo ufw allow 7373/tcp', 'sudo ufw allow 7373/udp']);
  await agent.restart();
  await expectTraffic(client);
  await patiently(async () => expect(await client.problems()).toEqual([]));
});

test("a power cut in mid-write loses no acknowledged deploy, and leaves the worker's containers alone", async () => {
  const onWorker = await runningContainers();
  const acknowledged = [];
  let cut: Promise<void> | undefined;
  const deployUntilCut = async (prefix) => {
    for (let n = 1; !cut; n++) {
      const stack = `${prefix}${n}`;
      const file = { services: { app: { image: BOX_1, deploy: { replicas: 0 } } } };
      await client.deploy(stack, file, '--detach').then(
        () => acknowledged.push(stack),
        (error) => expect(cut, error.message).toBeDefined(),
      );
      if (acknowledged.length >= 20) cut ??= vm.cutPower().then(() => vm.boot());
    }
  };
  await Promise.all(['a', 'b', 'c'].map(deployUntilCut));
  await cut;

  const stacks = (await patiently(() => client.json('ls'))).map(({ stack }) => stack);
  expect(acknowledged.filter((stack) => !stacks.includes(stack))).toEqual([]);
  console.log(`All ${acknowledged.length} acknowledged deploys are there.`);
  await expectTraffic(client);
  expect(await runningContainers()).toEqual(onWorker);
});

test('uninstall leaves nothing of Berth but the cluster that it sets aside', async () => {
  expect(await vm.sh('berth uninstall --yes')).toContain('The cluster is set aside');
  expect(await leftovers(vm)).toEqual([]);
});
