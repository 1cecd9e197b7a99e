import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, expect, test } from 'vitest';
import { vagrantIn } from './vagrant.ts';

const dir = mkdtempSync(join(tmpdir(), 'berth-vagrant-'));
const vagrant = vagrantIn(dir);
afterAll(() => rmSync(dir, { recursive: true, force: true }));

test.each([{}, { BERTH_WORKERS: '0' }, { BERTH_WORKERS: '5' }])('the Vagrantfile is valid with %o', async (env) => {
  expect(await vagrant.validate(env)).toMatchObject({ code: 0, stdout: expect.stringContaining('validated') });
});

test.each(['three', '51'])('a count of %s is refused, with what to write', async (count) => {
  const { code, stderr } = await vagrant.validate({ BERTH_WORKERS: count });
  expect([code, stderr]).toEqual([1, expect.stringContaining(`is "${count}"; write a whole number from 0 to 50`)]);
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
