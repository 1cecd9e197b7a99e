import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test, vi } from 'vitest';
import { createCa, issueServerCert } from '../../../manager/cluster/pki/certificates.ts';
import { keepCompact } from '../../../manager/store/etcd/compaction.ts';
import { EtcdError } from '../../../manager/store/etcd/connection.ts';
import { renewWhileBusy } from '../../../manager/store/etcd/lease-thread.ts';
import { OutcomeUnknown } from '../../../manager/store/store.ts';
import { newerEtcd } from '../../../scripts/etcd.ts';
import { connectTo, leadOn, sharedEtcd, startEtcd } from '../../support/etcd.ts';
import { eventually, untilPasses } from '../../support/eventually.ts';
import { quiet, tempDir } from '../running.ts';

const shared = sharedEtcd();
const patient = (etcd) => etcd.options({ leaderTimeoutMs: 30_000 });
const batch = (count, value) => Array.from({ length: count }, (_, index) => ({ key: `task/${index}`, value }));
const valuesIn = async (store) => (await store.range('task/')).map(({ value }) => value);

/** Passes each of the store's etcd transactions through `meddle`. */
function intercept(etcd, meddle) {
  const ask = etcd.ask.bind(etcd);
  etcd.ask = (question, timeoutMs) =>
    ask((client, options) => {
      const txn = (request) => meddle(() => client.kv.txn(request, { deadline: Date.now() + 5000 }), request);
      const kv = { range: (...args) => client.kv.range(...args), txn };
      return question({ kv, leaseClient: client.leaseClient }, options);
    }, timeoutMs);
}

test('a leader whose key has gone to another can commit nothing, though it has not noticed', async () => {
  const etcd = connectTo(patient(shared));
  const old = await leadOn(etcd);
  await old.commit(batch(1, 'old'));
  await etcd.ask((client) => client.kv.deleteRange({ key: etcd.key('election/leader') }));
  const next = await leadOn(etcd);
  await expect(old.commit(batch(1, 'stale'))).rejects.toThrow('another manager has taken over');
  await expect(old.commit(batch(500, 'stale'))).rejects.toThrow('another manager has taken over');
  expect([await valuesIn(next), old.leadership.ended.aborted]).toEqual([['old'], true]);
});

test('a leader that dies at any transaction of a large batch leaves all of it or none', async () => {
  const outcomes = [];
  for (let allowed = 0; outcomes.at(-1) !== 'acknowledged'; allowed++) {
    const options = patient(shared);
    const etcd = connectTo(options);
    const store = await leadOn(etcd);
    await store.commit(batch(400, 'old'));
    let left = allowed;
    intercept(etcd, (send) => {
      if (left-- > 0) return send();
      store.leadership.end('it was killed');
      throw new Error('it was killed');
    });
    await store.commit(batch(400, 'n'.repeat(2000))).catch(() => undefined);
    await store.close();
    const after = connectTo(options);
    const values = await valuesIn(await leadOn(after));
    expect([values.length, new Set(values).size, await after.list('staged/')]).toEqual([400, 1, []]);
    outcomes.push(left >= 0 ? 'acknowledged' : values[0] === 'old' ? 'none' : 'all');
  }
  expect([...new Set(outcomes)]).toEqual(['none', 'all', 'acknowledged']);
});

test('a transaction whose answer was lost counts once, and a copy that arrives late changes nothing', async () => {
  const etcd = connectTo(patient(shared));
  const store = await leadOn(etcd);
  let first: unknown;
  intercept(etcd, async (send, request) => {
    const answer = await send();
    if (first) return answer;
    first = request;
    throw new Error('the answer was lost');
  });
  await store.commit(batch(1, 'first'));
  await store.commit(batch(1, 'second'));
  const late = await connectTo(etcd.options).ask((client) => client.kv.txn(first));
  expect([late.succeeded, await valuesIn(store)]).toEqual([false, ['second']]);
});

test('with etcd gone, a commit says that its outcome is unknown, and the leadership ends', async () => {
  const server = await startEtcd();
  const store = await leadOn(connectTo(server.options({ leaderTimeoutMs: 2000 })));
  await store.commit(batch(1, 'a'));
  await server.kill();
  await expect(store.commit(batch(1, 'b'))).rejects.toBeInstanceOf(OutcomeUnknown);
  expect(store.leadership.ended.reason).toMatch(/etcd can't be reached \(127.0.0.1:\d+: /);
});

/** Blocks this thread, as a long decision does. */
const beBusy = (ms) => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);

test('a leader that is busy for longer than its lease keeps it', async () => {
  const store = await leadOn(connectTo(shared.options({ leaderTimeoutMs: 3000 })));
  await store.commit(batch(1, 'a'));
  beBusy(4500);
  await store.commit(batch(1, 'b'));
  expect([await valuesIn(store), store.leadership.ended.aborted]).toEqual([['b'], false]);
});

test('a busy leader keeps its lease though the first member that it knows refuses connections', async () => {
  const etcd = connectTo(shared.options());
  const gone = await startEtcd();
  const endpoints = [...gone.options().endpoints, ...etcd.options.endpoints];
  gone.children[0].kill('SIGKILL');
  const { ID } = await etcd.ask((client) => client.leaseClient.leaseGrant({ TTL: 3 }));
  const over = new AbortController();
  const leftMs = renewWhileBusy(
    { ...etcd.options, endpoints },
    { id: ID, ttlMs: 3000, renewEveryMs: 500 },
    over.signal,
  );
  beBusy(5000);
  over.abort();
  expect(leftMs()).toBeGreaterThan(0);
});

test('the lease of a leader that is stuck runs out', async () => {
  const etcd = connectTo(shared.options());
  const { ID } = await etcd.ask((client) => client.leaseClient.leaseGrant({ TTL: 2 }));
  const over = new AbortController();
  const leftMs = renewWhileBusy(etcd.options, { id: ID, ttlMs: 2000, renewEveryMs: 200 }, over.signal, 600);
  beBusy(3500);
  over.abort();
  expect(leftMs()).toBeLessThan(0);
  await eventually(async () => (await etcd.ask((client) => client.leaseClient.leaseTimeToLive({ ID }))).TTL === '-1', {
    timeoutMs: 1000,
  });
});

test('commits go on when the member that was being used freezes', async () => {
  const server = await startEtcd({ size: 3 });
  const store = await leadOn(connectTo(patient(server)));
  await store.commit(batch(1, 'a'));
  server.children[0].kill('SIGSTOP');
  await store.commit(batch(1, 'b'));
  server.children[0].kill('SIGCONT');
  await store.commit(batch(1, 'c'));
  expect(await valuesIn(store)).toEqual(['c']);
});

test('a full quota is an error that names the cure, loses nothing, and heals', async () => {
  const server = await startEtcd({ flags: ['--quota-backend-bytes', String(4 * 1024 ** 2)] });
  const etcd = connectTo(patient(server));
  const store = await leadOn(etcd);
  let saved: string | undefined;
  const failure = await (async () => {
    for (let round = 0; round < 1000; round++) {
      await store.commit(batch(1, String(round).padEnd(200_000)));
      saved = String(round);
    }
  })().catch((error) => error);
  expect([failure instanceof EtcdError, failure.message]).toEqual([true, expect.stringContaining('alarm disarm')]);
  expect((await valuesIn(store))[0].trim()).toBe(saved);

  await etcd.ask(async (client) => {
    const { header } = await client.kv.range({ key: Buffer.from('x') });
    await client.kv.compact({ revision: header.revision, physical: true });
    await client.maintenance.defragment();
    const { alarms } = await client.maintenance.alarm({ action: 'Get' });
    for (const { memberID, alarm } of alarms) await client.maintenance.alarm({ action: 'Deactivate', memberID, alarm });
  });
  await store.commit(batch(1, 'healed'));
  expect(await valuesIn(store)).toEqual(['healed']);
});

test('history is compacted, and a store is read whole across pages meanwhile', async () => {
  const etcd = connectTo(patient(shared));
  const store = await leadOn(etcd);
  await store.commit(batch(1200, 'a'));
  const { mod_revision: revision } = await etcd.get('records/task/0');
  await store.commit(batch(1200, 'b'));
  void keepCompact(etcd, quiet, store.leadership.ended, 10);
  const old = () => etcd.ask((client) => client.kv.range({ key: etcd.key('records/task/0'), revision }));
  await untilPasses(() => expect(old()).rejects.toThrow('compacted'));
  expect(await valuesIn(store)).toHaveLength(1200);
});

test.each([
  ['the installed etcd', () => 'etcd'],
  ['a newer etcd', newerEtcd],
])('TLS and a user get in to %s, and a wrong authority or password is told as such', async (_name, find) => {
  const dir = tempDir();
  const [ca, other] = [await createCa(), await createCa()];
  const { key, cert } = await issueServerCert(ca, ['127.0.0.1']);
  writeFileSync(join(dir, 'key'), key);
  writeFileSync(join(dir, 'cert'), cert);
  const flags = ['--cert-file', join(dir, 'cert'), '--key-file', join(dir, 'key'), '--bcrypt-cost', '4'];
  const server = await startEtcd({ flags, tls: { ca: Buffer.from(ca.cert) }, program: await find() });
  const options = patient(server);
  await connectTo(options).ask(async (client) => {
    await client.role('root').create();
    await (await client.user('root').create('root-password')).addRole('root');
    await (await client.role('berth').create()).grant({
      permission: 'Readwrite',
      range: client.range({ prefix: options.prefix }),
    });
    await (await client.user('berth').create('right')).addRole('berth');
    await client.auth.authEnable();
  });
  const asUser = (password, more = {}) => connectTo({ ...options, login: { username: 'berth', password }, ...more });
  const store = await leadOn(asUser('right', { leaderTimeoutMs: 3000 }));
  beBusy(4000);
  await store.commit(batch(300, 'a'));
  expect(await valuesIn(store)).toHaveLength(300);
  if (find === newerEtcd) {
    const warn = vi.fn();
    void keepCompact(asUser('right'), { ...quiet, warn }, store.leadership.ended, 10);
    await untilPasses(() =>
      expect(warn).toHaveBeenCalledWith({}, expect.stringContaining('--auto-compaction-retention')),
    );
  }
  const user = asUser('right');
  await user.get('x');
  // A restart of etcd voids its tokens.
  await server.kill();
  await expect(user.get('x')).rejects.toThrow("can't be reached");
  server.run();
  await untilPasses(() => user.get('x'));
  await expect(asUser('wrong').get('x')).rejects.toThrow('refused the user name or the password');
  await expect(connectTo(options).get('x')).rejects.toThrow('give --etcd-user');
  await expect(asUser('right', { prefix: '/other/' }).get('x')).rejects.toThrow('may not read and write');
  await expect(asUser('right', { tls: { ca: Buffer.from(other.cert) } }).get('x')).rejects.toThrow(/certificate/);
});
