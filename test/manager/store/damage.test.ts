import { copyFileSync, readFileSync, renameSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { restoreBackup } from '../../../manager/index.ts';
import { openLmdb } from '../../../manager/store/lmdb.ts';
import { Damaged } from '../../../manager/store/store.ts';
import { Vault } from '../../../manager/workers/secrets/vault.ts';
import { runManager, tempDir } from '../running.ts';
import { service, stackOf } from '../world.ts';

const PAGE = 4096;
const deploy = ({ admin }, name) =>
  admin.call('PUT', `/v1/stacks/${name}`, stackOf({ web: service({ replicas: 40 }) }, name));
const names = async ({ admin }) => (await admin.call('GET', '/v1/services')).map(({ name }) => name);
const noise = (length) =>
  Buffer.from(fc.sample(fc.uint8Array({ minLength: length, maxLength: length }), { seed: 1, numRuns: 1 })[0]);

async function stoppedCluster() {
  const manager = await runManager();
  await deploy(manager, 'shop');
  const backup = await buffer(await manager.admin.open('GET', '/v1/backup'));
  await manager.stop();
  return { dataDir: manager.dataDir, path: join(manager.dataDir, 'manager/state.mdb'), backup };
}

test('a damaged file is named and left as it is, and a backup brings the cluster back', async () => {
  const { dataDir, path, backup } = await stoppedCluster();
  const whole = readFileSync(path);
  const damages = {
    'no length': Buffer.alloc(0),
    'cut to its headers': whole.subarray(0, 2 * PAGE),
    'cut inside a header': whole.subarray(0, 100),
    'cut in half': whole.subarray(0, whole.length / 2),
    zeroed: Buffer.alloc(whole.length),
    'zeroed after its headers': Buffer.from(whole).fill(0, 2 * PAGE),
    'without its second header': Buffer.from(whole).fill(0, PAGE, 2 * PAGE),
    garbage: noise(3 * PAGE),
    'garbage after its headers': Buffer.from(whole).fill(noise(1001), 2 * PAGE),
    'another name in a key': Buffer.from(whole.toString('latin1').replaceAll('shop_web', 'shop_wex'), 'latin1'),
  };
  for (const [name, bytes] of Object.entries(damages)) {
    writeFileSync(path, bytes);
    await expect(runManager({ dataDir }), name).rejects.toThrow(new RegExp(`^${path} is damaged: .*berth restore`));
    expect(readFileSync(path).equals(bytes), name).toBe(true);
  }
  writeFileSync(path, damages['cut in half']);
  await expect(restoreBackup(backup, dataDir)).rejects.toThrow(/state.mdb is damaged .* move it away first/);
  renameSync(path, `${path}.damaged`);
  await restoreBackup(backup, dataDir);
  expect(await names(await runManager({ dataDir }))).toEqual(['shop_web']);
});

test('whichever page is lost, the store is either refused or the same', async () => {
  const path = join(tempDir(), 'state.mdb');
  const store = await openLmdb(path);
  for (const round of [1, 2, 3])
    await store.commit(
      [300, 300, 3000, 6000].map((length, index) => ({ key: `k/${index}`, value: `${round}`.repeat(length) })),
    );
  const entries = [...(await store.range(''))];
  await store.close();
  const whole = readFileSync(path);
  let refused = 0;
  for (let start = 0; start < whole.length; start += PAGE) {
    writeFileSync(path, Buffer.from(whole).fill(0, start, start + PAGE));
    const opened = await openLmdb(path).catch((error) => error);
    if (opened instanceof Damaged) refused++;
    else
      await opened
        .range('')
        .then((found) => expect([...found]).toEqual(entries))
        .finally(opened.close);
  }
  expect(refused).toBeGreaterThan(3);
});

test('a damaged record is named, and not quoted', async () => {
  const { dataDir, path } = await stoppedCluster();
  const whole = readFileSync(path);
  const sealingKey = readFileSync(join(dataDir, 'manager/sealing.key'), 'utf8').trim();
  const sealed = (text) => new Vault(sealingKey).seal(text);
  const damages = [
    ['service/shop_web', '{"name":"shop_web"}', 'the record service/shop_web is damaged: it is not as it was sealed'],
    ['service/shop_web', sealed('{"environment":"hunter2'), 'the record service/shop_web is damaged: it is not JSON'],
    ['service/shop_web', sealed('null'), 'the record service/shop_web is damaged: it is no record'],
    ['service/shop_web', sealed('{"spec":"gone"}'), 'the record service/shop_web is damaged: its spec is missing'],
    ['token/abc', sealed('{}'), 'the record token/abc is damaged: it is not what its key names'],
    ['cluster/this', '{}', 'the record cluster/this is damaged: it has no id or no epoch'],
    ['cluster/this', undefined, "the cluster's own record is gone"],
    ['format', 'three', 'the record format is no number'],
  ];
  for (const [key, value, words] of damages) {
    writeFileSync(path, whole);
    const store = await openLmdb(path);
    await store.commit([{ key, value }]).finally(store.close);
    await expect(runManager({ dataDir })).rejects.toThrow(`${path} is damaged: ${words}. `);
  }
});

test("a damaged CA is named before it can reach a backup, and the manager's own certificate is made anew", async () => {
  const { dataDir } = await stoppedCluster();
  const [key, own] = ['ca.key', 'server.pem'].map((name) => join(dataDir, 'manager', name));
  writeFileSync(own, readFileSync(own).fill(0, 0, 100));
  await (await runManager({ dataDir })).stop();
  writeFileSync(key, '');
  await expect(runManager({ dataDir })).rejects.toThrow(/ca.key in .* is missing or damaged/);
});

test('an older copy of the file stops nothing newer until that is confirmed', async () => {
  const first = await runManager();
  const { dataDir } = first;
  const path = join(dataDir, 'manager/state.mdb');
  const node = await first.join('n1');
  const agent = await first.connect(node);
  await agent.next(({ full }) => full);
  copyFileSync(path, `${path}.copy`);
  await first.admin.call('PUT', '/v1/stacks/newer', stackOf({ web: service() }, 'newer'));
  const [{ id }] = (await agent.next(({ tasks }) => tasks?.length)).tasks;
  await first.stop();
  renameSync(`${path}.copy`, path);

  const second = await runManager({ dataDir });
  const facts = { hostname: 'n1', address: '127.0.0.1', fingerprint: { engine: { reachable: true } } };
  const again = await second.connect(node, { epoch: 1, facts, taskIds: [id] });
  expect(await again.next(({ full }) => full)).toMatchObject({ tasks: [], keep: [id] });
  await expect(deploy(second, 'next')).rejects.toThrow('berth restore --status');
  await second.admin.call('POST', '/v1/restore/confirm');
  await second.stop();
  await deploy(await runManager({ dataDir }), 'next');
});
