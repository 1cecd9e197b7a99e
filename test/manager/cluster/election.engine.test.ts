import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { decodeToken } from '../../../shared/api/token.ts';
import { ManagerClient } from '../../../shared/client/client.ts';
import { connectTo, sharedEtcd, startEtcd } from '../../support/etcd.ts';
import { eventually, untilPasses } from '../../support/eventually.ts';
import { fetchFrom } from '../../support/https.ts';
import { clientOf, runManager, tempDir } from '../running.ts';
import { service, stackOf } from '../world.ts';

const shared = sharedEtcd();
const deploy = (client, replicas = 1) => client.call('PUT', '/v1/stacks/demo', stackOf({ web: service({ replicas }) }));
const roles = async (client) => (await client.call('GET', '/v1/managers')).map(({ role }) => role);

const health = async (manager, query = '') => {
  const { status, text } = await fetchFrom(manager, `/health${query}`);
  return [status, JSON.parse(text).status];
};

async function pair(server = shared, more = {}) {
  const etcd = server.options({ leaderTimeoutMs: 10_000, ...more });
  const first = await runManager({ etcd });
  return { etcd, first, second: await runManager({ etcd, join: await first.token('manager') }) };
}

test('a standby gets the keys from the leader, and they are nowhere in etcd', async () => {
  const { etcd, first, second } = await pair();
  expect([first.isLeading, second.isLeading, await roles(second.admin)]).toEqual([true, false, ['leader', 'standby']]);
  expect([await health(second), await health(second, '?leader'), await health(first, '?leader')]).toEqual([
    [200, 'ok'],
    [503, 'ok'],
    [200, 'ok'],
  ]);
  const everything = (await connectTo(etcd).list('')).map(({ value }) => value.toString()).join();
  for (const file of ['sealing.key', 'ca.key']) {
    const [own, theirs] = [first, second].map(({ dataDir }) => readFileSync(join(dataDir, 'manager', file), 'utf8'));
    expect(theirs).toBe(own);
    expect(everything).not.toContain(own.replace(/-----.*\n/, '').slice(0, 40));
  }
});

test('agents and clients learn of a standby, which takes over with all the state and a higher epoch', async () => {
  const etcd = shared.options({ leaderTimeoutMs: 10_000 });
  const first = await runManager({ etcd });
  const early = clientOf(await first.token('admin'));
  const agent = await first.connect(await first.join('n1'));
  const second = await runManager({ etcd, join: await first.token('manager') });
  expect((await agent.next(({ type }) => type === 'managers')).managers).toEqual([
    ...first.addresses,
    ...second.addresses,
  ]);
  await deploy(early, 300);
  const { epoch } = await early.call('GET', '/v1/cluster');
  const before = await early.call('GET', '/v1/tasks');

  await first.stop();
  const after = await eventually(() => early.call('GET', '/v1/tasks'));
  expect(after.map(({ id }) => id)).toEqual(before.map(({ id }) => id));
  expect(await early.call('GET', '/v1/cluster')).toMatchObject({ epoch: epoch + 1 });
  expect(await roles(early)).toEqual(['leader', 'down']);

  await expect(early.call('DELETE', `/v1/managers/${second.addresses[0]}`)).rejects.toThrow('is running');
  await early.call('DELETE', `/v1/managers/${first.addresses[0]}`);
  expect((await early.call('GET', '/v1/cluster')).managers).toEqual(second.addresses);
});

test('with etcd down the API reads, says why it does not write, and heals with etcd', async () => {
  const server = await startEtcd();
  const { first, second } = await pair(server, { leaderTimeoutMs: 2000 });
  await deploy(first.admin);
  const agent = await first.connect(await first.join('n1'));
  await server.kill();
  await agent.closed;

  const notices = [];
  const client = new ManagerClient(decodeToken(second.localToken), { notice: (text) => notices.push(text) });
  onTestFinished(() => client.close());
  expect(await client.call('GET', '/v1/services')).toMatchObject([{ name: 'demo_web', desired: 1 }]);
  expect(notices).toEqual([expect.stringContaining("can't reach its store")]);
  await expect(deploy(first.admin, 2)).rejects.toThrow(/read-only, and its containers run on: etcd can't be reached/);
  await expect(first.admin.call('POST', '/v1/doctor')).rejects.toThrow("etcd can't be reached");
  for (const manager of [first, second])
    await untilPasses(async () => expect(await health(manager)).toEqual([503, 'failing']));

  server.run();
  await untilPasses(() => deploy(client, 3));
  for (const manager of [first, second])
    await untilPasses(async () => expect(await health(manager)).toEqual([200, 'ok']));
  expect(await first.admin.call('GET', '/v1/services')).toMatchObject([{ desired: 3 }]);
});

test('a manager that starts before etcd waits for it, unless it is new', async () => {
  const server = await startEtcd();
  const etcd = server.options();
  const { dataDir, stop } = await runManager({ etcd });
  await stop();
  await server.kill();
  await expect(runManager({ etcd })).rejects.toThrow("etcd can't be reached");
  const again = await runManager({ etcd, dataDir });
  await expect(again.admin.call('GET', '/v1/services')).rejects.toThrow('no manager can lead');
  server.run();
  await untilPasses(() => deploy(again.admin));
});

test('a manager that does not belong is told why, and changes nothing', async () => {
  const { etcd, first } = await pair();
  const otherCluster = await runManager({ etcd: shared.options() });
  const onLmdb = await runManager();
  const otherClustersToken = await otherCluster.token('manager');
  const empty = shared.options();
  const attempts = [
    [{ etcd }, 'give --join'],
    [{ etcd, join: await first.token('agent') }, 'needs a token of the kind manager'],
    [{ etcd, join: await first.token('admin') }, 'needs a token of the kind manager'],
    [{ etcd, join: otherClustersToken }, 'holds another cluster than that of the token'],
    [{ etcd, join: await onLmdb.token('manager') }, 'this cluster is on LMDB'],
    [{ etcd: empty, join: otherClustersToken }, 'holds no cluster to join'],
    [{ join: otherClustersToken }, 'a standby needs the --store'],
  ];
  for (const [options, words] of attempts)
    await expect(runManager({ dataDir: tempDir(), ...options })).rejects.toThrow(words);
  await otherCluster.stop();
  await expect(runManager({ etcd, dataDir: otherCluster.dataDir })).rejects.toThrow('holds another cluster');
  await expect(runManager({ etcd: empty, dataDir: otherCluster.dataDir })).rejects.toThrow('Restore a backup into it');
  await expect(runManager({ dataDir: otherCluster.dataDir })).rejects.toThrow('Give the --store that it had');
  expect([await roles(first.admin), await connectTo(empty).list('')]).toEqual([['leader', 'standby'], []]);
});
