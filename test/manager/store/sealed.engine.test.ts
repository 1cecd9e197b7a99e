import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { openLmdb } from '../../../manager/store/lmdb.ts';
import { connectTo, leadOn, startEtcd } from '../../support/etcd.ts';
import { eventually } from '../../support/eventually.ts';
import { clientOf, quiet, runManager } from '../running.ts';
import { CANARY, clearCluster, deployCanary, viewsOf } from './clear.ts';

const textOf = (kvs) => kvs.map(({ key, value }) => `${key} ${value}`).join();

async function clearEtcd(more = {}) {
  const [server, cluster] = [await startEtcd(), await clearCluster()];
  const options = server.options(more);
  const etcd = connectTo(options);
  const store = await leadOn(etcd);
  // These are more records than one etcd transaction takes.
  const padding = Array.from({ length: 200 }, (_, index) => ({
    key: `removedNode/${index}`,
    value: JSON.stringify({ secretHash: `${index}`, name: CANARY, removedAtMs: Date.now() }),
  }));
  await store.commit([...cluster.entries, ...padding]);
  await store.close();
  const { revision } = (await etcd.ask((client) => client.kv.range(etcd.span('')))).header;
  const history = () => etcd.ask((client) => client.kv.range({ ...etcd.span(''), revision }));
  const warnings = [];
  const log = { ...quiet, warn: (_fields, message) => warnings.push(message) };
  const start = () => runManager({ dataDir: cluster.dataDir, etcd: options, log, nodeTimeoutMs: 600_000 });
  return { ...cluster, server, options, etcd, history, warnings, start };
}

test('records in clear are sealed and leave the history, and a standby goes on from them', async () => {
  const { dataDir, entries, specIds, taskIds, server, options, etcd, history, warnings, start } = await clearEtcd();
  const former = join(dataDir, 'manager/state.mdb.before-etcd');
  const file = await openLmdb(former);
  await file.commit(entries).finally(file.close);

  const first = await start();
  await expect(history()).rejects.toThrow('compacted');
  expect(warnings.join()).toContain("but etcd's own files still hold them in clear");
  expect(readFileSync(former).includes(CANARY)).toBe(false);

  await runManager({ etcd: options, join: await first.token('manager'), nodeTimeoutMs: 600_000 });
  const admin = clientOf(await first.token('admin'));
  await first.stop();
  const views = await eventually(() => viewsOf({ admin }));
  expect(views.taskIds).toEqual(taskIds);
  await deployCanary({ admin });
  const held = textOf(await etcd.list(''));
  for (const text of [CANARY, ...specIds]) expect(held + views.text).not.toContain(text);

  await etcd.ask((client) => client.maintenance.defragment());
  expect(readFileSync(join(server.dir, 'e0/member/snap/db')).includes(CANARY)).toBe(false);
});

test('with compaction off the history is left alone, and the log says so', async () => {
  const { history, warnings, start } = await clearEtcd({ compacts: false });
  await start();
  expect(textOf((await history()).kvs)).toContain(CANARY);
  expect(warnings.join()).toContain("etcd's history and its own files");
});

test('a wrong sealing key is named, and changes no record', async () => {
  const { dataDir, etcd, start } = await clearEtcd();
  const before = await etcd.list('records/');
  writeFileSync(join(dataDir, 'manager/sealing.key'), 'another\n');
  await expect(start()).rejects.toThrow("sealing.key is missing, or is not this cluster's");
  expect(await etcd.list('records/')).toEqual(before);
});
