import { readdirSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { expect, test } from 'vitest';
import { openLmdb } from '../../../manager/store/lmdb.ts';
import { readContent } from '../../../manager/workers/backup/content.ts';
import { runManager } from '../running.ts';
import { CANARY, clearCluster, deployCanary, viewsOf } from './clear.ts';

function filesWith(dataDir, texts) {
  const folder = join(dataDir, 'manager');
  const files = readdirSync(folder).filter((name) => statSync(join(folder, name)).isFile());
  return files.filter((name) => texts.some((text) => readFileSync(join(folder, name)).includes(text)));
}

async function specIdsOf({ admin }) {
  const { entries } = await readContent(await buffer(await admin.open('GET', '/v1/backup')));
  return entries.flatMap(({ key }) => /^spec\/(.+)/.exec(key)?.[1] ?? []).sort();
}

/** A format-3 data directory that also has the canary in LMDB's free pages. */
async function clearFile() {
  const cluster = await clearCluster();
  const path = join(cluster.dataDir, 'manager/state.mdb');
  const store = await openLmdb(path);
  await store.commit([...cluster.entries, { key: 'spec/gone', value: CANARY.repeat(5000) }]);
  await store.commit([{ key: 'spec/gone', value: undefined }]);
  await store.close();
  return { ...cluster, path };
}

test('no value of a service, and no hash to guess one by, is in a file of the manager', async () => {
  const manager = await runManager();
  await deployCanary(manager);
  const specIds = await specIdsOf(manager);
  expect(specIds).toHaveLength(1);
  await manager.stop();
  expect(filesWith(manager.dataDir, [CANARY, ...specIds])).toEqual([]);

  const again = await runManager({ dataDir: manager.dataDir });
  expect(await specIdsOf(again)).toEqual(specIds);
  await again.admin.call('DELETE', '/v1/stacks/demo');
  await again.stop();
  expect(await specIdsOf(await runManager({ dataDir: manager.dataDir }))).toEqual([]);
});

test('a file in clear is rewritten with the same ids, also after a try that was cut short', async () => {
  const { dataDir, path, specIds, taskIds } = await clearFile();
  expect(filesWith(dataDir, [CANARY])).toEqual(['state.mdb']);
  writeFileSync(`${path}.new`, 'half a file');
  const manager = await runManager({ dataDir, nodeTimeoutMs: 600_000 });
  const views = await viewsOf(manager);
  expect([await specIdsOf(manager), views.taskIds]).toEqual([specIds, taskIds]);
  expect(views.text).toContain('app ***');
  expect(views.text).not.toContain(CANARY);
  expect(filesWith(dataDir, [CANARY, ...specIds])).toEqual([]);
  expect(readdirSync(join(dataDir, 'manager')).filter((name) => name.includes('.mdb.'))).toEqual([]);
  expect(statSync(path).mode & 0o777).toBe(0o600);
});

test('a sealing key that is lost or wrong is named, and changes nothing, before the rewrite and after', async () => {
  const { dataDir, path } = await clearFile();
  const keyFile = join(dataDir, 'manager/sealing.key');
  const key = readFileSync(keyFile);
  for (const _format of [3, 4]) {
    const before = readFileSync(path);
    for (const spoil of [() => rmSync(keyFile), () => writeFileSync(keyFile, 'another\n')]) {
      spoil();
      await expect(runManager({ dataDir })).rejects.toThrow(`${keyFile} is missing, or is not this cluster's`);
      expect(readFileSync(path).equals(before)).toBe(true);
    }
    expect(readFileSync(keyFile, 'utf8')).toBe('another\n');
    writeFileSync(keyFile, key);
    await (await runManager({ dataDir })).stop();
  }
});

test('a reason that an agent has not cleaned is cleaned before it is stored', async () => {
  const manager = await runManager();
  const agent = await manager.connect(await manager.join('n1'));
  await deployCanary(manager);
  const [{ id }] = (await agent.next(({ tasks }) => tasks?.length)).tasks;
  const reason = `its post_start hook failed (exit code 1: seed: bad argument ${CANARY})`;
  agent.send({ type: 'reports', reports: [{ id, state: 'failed', reason }] });
  await expect.poll(async () => (await viewsOf(manager)).text, { timeout: 10_000 }).toContain('seed: bad argument ***');
  expect((await viewsOf(manager)).text).not.toContain(CANARY);
});
