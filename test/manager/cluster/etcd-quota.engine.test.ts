import { once } from 'node:events';
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';
import { expect, onTestFinished, test } from 'vitest';
import { newerEtcd } from '../../../scripts/etcd.ts';
import { connectTo, startEtcd } from '../../support/etcd.ts';
import { untilPasses } from '../../support/eventually.ts';
import { runManager } from '../running.ts';

const MiB = 2 ** 20;

test('a user who may not compact begins no cluster, and an existing one is warned, as of a filling quota', async () => {
  const flags = ['--bcrypt-cost', '4', '--quota-backend-bytes', String(16 * MiB)];
  const server = await startEtcd({ flags, program: await newerEtcd() });
  const options = server.options({ leaderTimeoutMs: 30_000 });
  await connectTo(options).ask(async (client) => {
    await client.role('root').create();
    await (await client.user('root').create('root-password')).addRole('root');
    const range = client.range({ prefix: options.prefix });
    await (await client.role('berth').create()).grant({ permission: 'Readwrite', range });
    await (await client.user('berth').create('right')).addRole('berth');
    await client.auth.authEnable();
  });
  const etcd = { ...options, login: { username: 'berth', password: 'right' } };
  const user = connectTo(etcd);
  const problemsOf = async ({ admin }) =>
    (await admin.call('POST', '/v1/doctor')).findings.flatMap(({ name, problem }) =>
      name.startsWith('etcd') ? [[name, problem]] : [],
    );

  await expect(runManager({ etcd })).rejects.toThrow('--auto-compaction-retention');
  expect(await user.list('')).toEqual([]);
  const first = await runManager({ etcd: { ...etcd, compacts: false } });
  expect(await problemsOf(first)).toEqual([
    ['etcd compaction', undefined],
    ['etcd quota', undefined],
  ]);
  await first.stop();

  const filler = user.put('filler', Buffer.alloc(MiB / 2)).request_put;
  for (let count = 0; count < 20; count++) await user.ask((client) => client.kv.put(filler));
  const second = await runManager({ etcd, dataDir: first.dataDir });
  await untilPasses(async () =>
    expect(await problemsOf(second)).toEqual([
      ['etcd compaction', expect.stringContaining('only its root role')],
      ['etcd quota', expect.stringContaining('of its quota of 16 MiB')],
    ]),
  );

  const told = [];
  const hook = createServer(async (request, response) => response.end(void told.push(await json(request))));
  await once(hook.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => hook.close());
  await second.admin.call('POST', '/v1/notifications', { url: `http://127.0.0.1:${hook.address().port}/` });
  await untilPasses(() =>
    expect(told.filter(({ kind }) => kind === 'store')).toMatchObject([
      { status: 'firing', subjects: ['etcd compaction', 'etcd quota'] },
    ]),
  );
});
