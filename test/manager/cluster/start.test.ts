import { readdirSync, rmSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { reachableHosts } from '../../../manager/cluster/listener.ts';
import { openLmdb } from '../../../manager/store/lmdb.ts';
import { runManager, tempDir } from '../running.ts';
import { service, stackOf } from '../world.ts';

test('a manager that is started again has the same tasks and CA, and a higher epoch', async () => {
  const first = await runManager();
  const node = await first.join('n1');
  await first.connect(node);
  await first.admin.call('PUT', '/v1/stacks/demo', stackOf({ web: service({ replicas: 3 }) }));
  const ids = (await first.admin.call('GET', '/v1/tasks')).map((task) => task.id);
  await first.stop();
  const second = await runManager({ dataDir: first.dataDir });
  expect(second.credential.caHash).toBe(first.credential.caHash);
  const [, assignments] = (await second.connect(node)).messages;
  expect(assignments.epoch).toBe(2);
  expect(assignments.tasks.map((task) => task.id).sort()).toEqual(ids.sort());
});

test('a second manager on one data directory is refused, however long its path', async () => {
  const first = await runManager({ dataDir: join(tempDir(), 'long'.repeat(40)) });
  await expect(runManager({ dataDir: first.dataDir })).rejects.toThrow('another manager is already using');
  expect(await first.admin.call('GET', '/v1/cluster')).toMatchObject({ epoch: 1 });
});

test('a newer format is refused', async () => {
  const { dataDir, stop } = await runManager();
  await stop();
  const store = await openLmdb(join(dataDir, 'manager/state.mdb'));
  await store.commit([{ key: 'format', value: '99' }]);
  await store.close();
  await expect(runManager({ dataDir })).rejects.toThrow(/format 99.*upgrade Berth/);
});

test('a store that has gone is not replaced by an empty one', async () => {
  const { dataDir, stop } = await runManager();
  await stop();
  rmSync(join(dataDir, 'manager/state.mdb'));
  await expect(runManager({ dataDir })).rejects.toThrow('the state is gone');
});

test('a port that is taken is named', async () => {
  const [address] = (await runManager()).addresses;
  const listen = { host: '127.0.0.1', port: Number(address.split(':')[1]) };
  await expect(runManager({ listen })).rejects.toThrow(`can't listen on ${address}: the port is in use`);
});

test('every file is private', async () => {
  const folder = join((await runManager()).dataDir, 'manager');
  const files = readdirSync(folder)
    .map((name) => statSync(join(folder, name)))
    .filter((stats) => stats.isFile());
  expect(new Set(files.map((stats) => stats.mode & 0o777))).toEqual(new Set([0o600]));
});

test("a manager advertises no container bridge, and a Vagrant box's NAT address last", () => {
  const v4 = (address, internal = false) => [{ address, internal, family: 'IPv4' }];
  const interfaces = {
    lo: v4('127.0.0.1', true),
    eth0: v4('10.0.2.15'),
    eth1: v4('192.168.56.10'),
    docker0: v4('172.17.0.1'),
  };
  expect(reachableHosts('', interfaces)).toEqual(['192.168.56.10', '10.0.2.15']);
});
