// An arm64 VM joins an x86-64 cluster, with the program that the manager serves.
import { copyFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { addBusybox } from '../../scripts/busybox.ts';
import { UnpackedPackages } from '../../scripts/debian.ts';
import { RELEASE } from '../../scripts/vm/systems.ts';
import { Vm } from '../../scripts/vm/vm.ts';
import { Cluster } from '../support/cluster.ts';
import { BOX_1, idle, lab, REGISTRY } from '../support/lab.ts';
import { pinnedTo } from '../support/stacks.ts';
import { expectEncrypted, PAIR, server } from './pair.ts';
import { Client, NODE_TIMEOUT, patiently, printJournalOnFailure } from './support.ts';

const ARM_BOX = `${REGISTRY}/box:arm64`;

const cluster = new Cluster();
let vm: Vm;
let client: Client;

function pushArmBox() {
  return UnpackedPackages.with(`${RELEASE}:arm64`, ['busybox-static'], async (tree) => {
    const root = join(lab.dir, 'arm-box');
    await addBusybox(root);
    copyFileSync(join(tree.root, 'usr/bin/busybox'), join(root, 'bin/busybox'));
    const push = 'tar -c -C $1 . | docker import --platform linux/arm64 - $2; docker push $2; docker rmi $2';
    await lab.output('n1', ['sh', '-ec', push, 'sh', root, ARM_BOX]);
  });
}

beforeAll(async () => {
  vm = await Vm.create(lab, 'arm64');
  await Promise.all([vm.boot(), pushArmBox(), cluster.start({ managerArgs: NODE_TIMEOUT })]);
  client = new Client({ BERTH_DATA_DIR: cluster.manager.dataDir });
  await vm.sh(`${(await client.json('token', 'agent')).command} --timeout 10m`);
});
printJournalOnFailure(() => vm);
afterAll(async () => {
  await vm?.remove();
  await cluster.close();
});

test('it runs a task, whose traffic to an x86-64 node is encrypted', async () => {
  expect((await client.node('vm')).fingerprint.platform).toMatchObject({ os: 'linux', arch: 'arm64' });
  await client.deploy('pair', { services: { ...PAIR.services, onvm: server('vm', 8081, ARM_BOX) } });
  expect(await client.exec('pair_onvm', 'uname -m')).toBe('aarch64');
  await expectEncrypted(client);
});

test('an image for amd64 alone is kept off it, and `why` says so', async () => {
  const box = (deploy) => ({ services: { box: { image: BOX_1, command: idle(), deploy } } });
  await client.deploy('spread', box({ replicas: 3 }));
  expect((await client.json('ps', 'spread')).map(({ node }) => node)).toEqual(['n1', 'n1', 'n1']);
  await client.deploy('pinned', box(pinnedTo('vm')), '--detach');
  await patiently(async () =>
    expect(await client.berth('why', 'pinned_box')).toMatch(/is linux\/arm64\S*, and the image is for linux\/amd64/),
  );
});
