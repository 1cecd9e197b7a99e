// The box and the Vagrantfile under real libvirt, with a manager and one worker.
import { readFileSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { buildBoxes } from '../../scripts/box/build.ts';
import { cached } from '../../scripts/cache.ts';
import { ROOT } from '../../scripts/checkout.ts';
import { VM_TIMEOUT_MS } from '../../scripts/vm/vm.ts';
import type { Machine } from '../install/machine.ts';
import { copyTree } from '../install/packages.ts';
import { vagrantEnv } from '../install/vagrant.ts';
import { BOX_1, lab } from '../support/lab.ts';
import { bootLibvirtHost, standInForInternet } from './libvirt.ts';
import { pack } from './packages.ts';
import { patiently } from './support.ts';

const BOX_RECIPE = ['scripts/box/build.ts', 'scripts/box/disk.sh', 'scripts/box/providers.ts'];

const [home, tree] = [join(lab.dir, 'home'), join(lab.dir, 'tree')];
let laptop: Machine;
let printed: string;

const vagrant = (...args) => laptop.sh(`cd ${tree}; vagrant "$@"`, { args, timeoutMs: VM_TIMEOUT_MS });
const on = (machine, script) => vagrant('ssh', '--no-tty', machine, '-c', script);
const json = async (command) => JSON.parse(await on('manager', `sudo berth ${command} --json`));
const expectServed = () =>
  patiently(async () =>
    expect(await laptop.sh('curl -fsS -m 20 http://192.168.56.10:8080')).toBe('Served on worker1.'),
  );

beforeAll(async () => {
  const [boxes, file] = await Promise.all([
    cached('vagrant-box', BOX_RECIPE, (dir) => buildBoxes(['libvirt'], dir)),
    pack(),
    copyTree(tree),
  ]);
  const env = { ...vagrantEnv(home), BERTH_WORKERS: '1', BERTH_KVM: 'off', BERTH_PACKAGE: file };
  laptop = await bootLibvirtHost(lab, 'n1', env);
  symlinkSync(boxes, join(tree, '.boxes'));
  await standInForInternet(home, file);
  printed = await vagrant('up');
});
afterAll(() => vagrant('destroy', '--force'));

test('vagrant up makes a cluster, and prints no token', async () => {
  expect(printed).not.toContain('berth1_');
  expect(await json('node ls')).toMatchObject([
    { name: 'manager', address: '192.168.56.10', connected: true, labels: { zone: 'a', disk: 'hdd' } },
    { name: 'worker1', address: '192.168.56.11', connected: true, labels: { zone: 'a', disk: 'ssd' } },
  ]);
});

test("the guide's commands run, and say why one worker can't hold every replica", async () => {
  const guide = readFileSync(join(ROOT, 'docs/install.md'), 'utf8');
  const [, commands] = /After `vagrant ssh manager`.*?```sh\n(.*?)```/s.exec(guide);
  const script = commands.replace('berth deploy', `PLACEMENT_IMAGE=${BOX_1} $&`);
  const screen = await on('manager', `exec 2>&1\n${script}`);
  expect(screen).toContain('max replicas per node limit exceeded on 1 node');
  expect(screen).toContain('Smallest fix: berth node activate worker1');
  await expectServed();
});

test('a worker that Vagrant restarts comes back with its address and its tasks', async () => {
  await vagrant('reload', 'worker1');
  await expectServed();
  expect(await json('node ls')).toMatchObject([{}, { address: '192.168.56.11', connected: true }]);
});
