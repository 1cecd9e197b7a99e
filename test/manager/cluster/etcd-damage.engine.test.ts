import { execFileSync } from 'node:child_process';
import { cpSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { expect, test } from 'vitest';
import { restoreBackup } from '../../../manager/index.ts';
import { connectTo, sharedEtcd, startEtcd } from '../../support/etcd.ts';
import { eventually, untilPasses } from '../../support/eventually.ts';
import { clientOf, NO_VOLUMES, runManager, tempDir } from '../running.ts';
import { service, stackOf } from '../world.ts';

const shared = sharedEtcd();
const deploy = (client, name) => client.call('PUT', `/v1/stacks/${name}`, stackOf({ web: service() }, name));
const names = async (client) => (await client.call('GET', '/v1/services')).map(({ name }) => name);

async function pair(server = shared) {
  const options = server.options({ leaderTimeoutMs: 3000 });
  const first = await runManager({ etcd: options });
  const second = await runManager({ etcd: options, join: await first.token('manager') });
  const admin = clientOf(await first.token('admin'));
  await deploy(admin, 'old');
  const etcd = connectTo(options);
  const erase = (prefix) => etcd.ask((client) => client.kv.deleteRange(etcd.span(prefix)));
  const put = (name, value) => etcd.ask((client) => client.kv.put(etcd.put(name, value).request_put));
  return { options, first, second, admin, etcd, erase, put };
}

test.each(['', 'records/'])(
  'when the keys under "%s" are erased, no new cluster is made, and the last leader can be backed up and restored',
  async (prefix) => {
    const { options, admin, etcd, erase } = await pair();
    await erase(prefix);
    await untilPasses(() =>
      expect(admin.call('POST', '/v1/scale', { replicas: {} })).rejects.toThrow(/holds no cluster.*berth backup/),
    );
    expect([await names(admin), await etcd.list('records/')]).toEqual([['old_web'], []]);

    const backup = await buffer(await admin.open('GET', '/v1/backup'));
    await eventually(() => restoreBackup(backup, tempDir(), options));
    await untilPasses(() => deploy(admin, 'new'));
    expect(await names(admin)).toEqual(['new_web', 'old_web']);
  },
);

test("a leader whose key is erased stands again, and a damaged manager's entry holds up no election", async () => {
  const { admin, erase, put } = await pair();
  await put('election/known/other', '{"addr');
  await erase('election/leader');
  await untilPasses(async () => expect(await admin.call('GET', '/v1/cluster')).toMatchObject({ epoch: 2 }));
  await deploy(admin, 'new');
});

test('a standby that finds a damaged record names it, and leads once it is mended', async () => {
  const { options, first, admin, etcd, put } = await pair();
  const { value } = await etcd.get('records/service/old_web');
  await put('records/service/old_web', value.subarray(0, 20));
  await first.stop();
  const words = /holds a damaged cluster: the record service\/old_web is damaged: it is not as it was sealed/;
  await untilPasses(() => expect(names(admin)).rejects.toThrow(words));
  await untilPasses(() => expect(runManager({ etcd: options, dataDir: first.dataDir })).rejects.toThrow(words));
  await put('records/service/old_web', value);
  expect(await eventually(() => names(admin))).toEqual(['old_web']);
});

test('an etcd that is put back to a snapshot stops nothing newer until that is confirmed', async () => {
  const server = await startEtcd();
  const { options, first, second, admin } = await pair(server);
  const node = await first.join('n1');
  const agent = await first.connect(node);
  const [data, snapshot] = [join(server.dir, 'e0'), join(tempDir(), 'snapshot')];
  server.children[0].kill('SIGSTOP');
  // etcd's logs are 128 MB of mostly holes. Copying those could outlast the leader's lease.
  execFileSync('cp', ['-a', '--sparse=always', data, snapshot]);
  server.children[0].kill('SIGCONT');
  await deploy(admin, 'newer');
  await agent.next(({ tasks }) => tasks?.some(({ stack }) => stack === 'newer'));
  const taskIds = (await admin.call('GET', '/v1/tasks')).map(({ id }) => id);

  // A standby that has yet to see the newer position would lead, and learn of it only from a node.
  await second.stop();
  await server.kill();
  await agent.closed;
  rmSync(data, { recursive: true });
  cpSync(snapshot, data, { recursive: true });
  server.run();
  await untilPasses(async () => expect((await admin.call('GET', '/v1/restore')).backupTakenAt).not.toBeNull());
  await runManager({ etcd: options, dataDir: second.dataDir });
  const facts = { hostname: 'n1', address: '127.0.0.1', fingerprint: { engine: { reachable: true } } };
  const again = await first.connect(node, { epoch: 1, facts, taskIds, results: NO_VOLUMES });
  expect((await again.next(({ full }) => full)).keep).toEqual([taskIds[0]]);
  await expect(deploy(admin, 'next')).rejects.toThrow('berth restore --status');

  await admin.call('POST', '/v1/restore/confirm');
  await first.stop();
  await untilPasses(() => deploy(admin, 'next'));
  expect(await names(admin)).toEqual(['next_web', 'old_web']);
});
