import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, expect, test } from 'vitest';
import { vagrantIn } from './vagrant.ts';

const dir = mkdtempSync(join(tmpdir(), 'berth-vagrant-'));
const vagrant = vagrantIn(dir);
afterAll(() => rmSync(dir, { recursive: true, force: true }));

test.each([
  {},
  { BERTH_WORKERS: '0' },
  { BERTH_WORKERS: '5', BERTH_KVM: 'off', BERTH_PACKAGE: 'Vagrantfile', BERTH_BOX: 'gone.box' },
])('the Vagrantfile is valid, though there is no box, with %o', async (env) => {
  expect(await vagrant.validate(env)).toMatchObject({ code: 0, stdout: expect.stringContaining('validated') });
});

test.each([
  ['BERTH_WORKERS', 'three', 'a whole number from 0 to 50'],
  ['BERTH_WORKERS', '51', 'a whole number from 0 to 50'],
  ['BERTH_KVM', 'no', 'on or off'],
])('%s=%s is refused, with what to write', async (name, value, wanted) => {
  const { code, stderr } = await vagrant.validate({ [name]: value });
  expect([code, stderr]).toEqual([1, expect.stringContaining(`${name} is "${value}"; write ${wanted}`)]);
});

test('workers differ in size and labels, in the same way under both providers', async () => {
  const machines = await vagrant.machines({ BERTH_WORKERS: '4' });
  const rows = machines.map(({ name, address, sizes, args }) => {
    expect(sizes.virtualbox).toEqual(sizes.libvirt);
    return [name, address, sizes.libvirt.cpus, sizes.libvirt.memory, ...args.slice(3)].join(' ');
  });
  expect(rows).toEqual([
    'manager 192.168.56.10 2 2048 zone=a disk=hdd',
    'worker1 192.168.56.11 2 2048 zone=a disk=ssd',
    'worker2 192.168.56.12 1 1024 zone=b disk=hdd',
    'worker3 192.168.56.13 1 1536 zone=b disk=ssd',
    'worker4 192.168.56.14 2 2048 zone=a disk=ssd',
  ]);
});
