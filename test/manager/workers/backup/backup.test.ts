import { mkdirSync, readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { describe, expect, test } from 'vitest';
import { restoreBackup } from '../../../../manager/index.ts';
import { decryptBackup, encryptBackup } from '../../../../shared/util/backup-file.ts';
import { eventually, untilPasses } from '../../../support/eventually.ts';
import { clientOf, NO_VOLUMES, runManager, tempDir } from '../../running.ts';
import { service, stackOf } from '../../world.ts';

const SECRET = Buffer.from('correct horse');
const open = (file, secret = SECRET) => decryptBackup(file, async () => secret, 'x.backup');
const contentOf = async ({ admin }) => buffer(await admin.open('GET', '/v1/backup'));
const deploy = ({ admin }, name) => admin.call('PUT', `/v1/stacks/${name}`, stackOf({ web: service() }, name));
const FACTS = { hostname: 'n1', address: '127.0.0.1', fingerprint: { engine: { reachable: true } } };

describe('the file', () => {
  test('opens with its secret alone, and not once any part of it has changed', async () => {
    const file = await encryptBackup(Buffer.from('the state'), SECRET);
    expect([String(await open(file)), file.includes('the state')]).toEqual(['the state', false]);
    await expect(open(file, Buffer.from('wrong horse'))).rejects.toThrow('x.backup: the passphrase or key is wrong');
    for (const at of [20, 35, 45, file.length - 1]) {
      const damaged = Buffer.from(file);
      damaged[at] ^= 1;
      await expect(open(damaged)).rejects.toThrow('or the file is damaged');
    }
  });

  test.each([
    ['services: {}', 'is not a Berth backup'],
    ['', 'is not a Berth backup'],
    ['berth-backup 1\nabc', 'was cut short'],
    ['berth-backup 2\nabc', 'a later release'],
  ])('%j is refused', async (text, words) => {
    await expect(open(Buffer.from(text))).rejects.toThrow(words);
  });
});

/** A cluster with one task on one node, its backup, and a manager that was restored from that. */
async function restored() {
  const original = await runManager();
  const node = await original.join('n1');
  const agent = await original.connect(node);
  await deploy(original, 'old');
  const [task] = (await agent.next(({ tasks }) => tasks?.length)).tasks;
  const content = await contentOf(original);
  await original.stop();
  const dataDir = tempDir();
  await restoreBackup(content, dataDir);
  const manager = await runManager({ dataDir });
  return {
    manager,
    original,
    content,
    task,
    hello: (more) => manager.connect(node, { epoch: 50, facts: FACTS, results: NO_VOLUMES, ...more }),
  };
}

test('a restored manager has its agents back, and goes on by itself if they hold what the backup has', async () => {
  const { manager, task, hello } = await restored();
  await expect(deploy(manager, 'next')).rejects.toThrow('berth restore --status');
  const agent = await hello({ taskIds: [task.id] });
  expect((await agent.next(({ full }) => full)).tasks).toEqual([task]);
  await untilPasses(() => deploy(manager, 'next'));
  expect(await manager.admin.call('GET', '/v1/restore')).toEqual({ backupTakenAt: null, nodes: [] });
});

test('it stops nothing newer, and starts nothing that has gone, until that is confirmed', async () => {
  const { manager, task, hello } = await restored();
  const agent = await hello({ taskIds: ['newer'], containerNames: ['old_web.1.newer'] });
  expect(await agent.next(({ full }) => full)).toMatchObject({ tasks: [], keep: ['newer'] });
  expect((await manager.admin.call('GET', '/v1/restore')).nodes).toEqual([
    { name: 'n1', heard: true, newer: ['old_web.1.newer'], gone: [`old_web.1.${task.id}`] },
  ]);
  await expect(deploy(manager, 'next')).rejects.toThrow('changes nothing until');
  await expect(clientOf(await manager.token('read')).call('POST', '/v1/restore/confirm')).rejects.toThrow('admin');

  await manager.admin.call('POST', '/v1/restore/confirm');
  const set = await agent.next(({ full, tasks }) => full && tasks?.length);
  expect([set.tasks, set.keep]).toEqual([[task], undefined]);
});

test('a restore replaces no cluster, and needs the manager stopped', async () => {
  const { manager, original, content } = await restored();
  await expect(restoreBackup(content, manager.dataDir)).rejects.toThrow(/manager/);
  await expect(restoreBackup(content, original.dataDir)).rejects.toThrow(
    'holds a cluster, which a restore never replaces',
  );
  const other = await runManager();
  await other.stop();
  await expect(restoreBackup(content, other.dataDir)).rejects.toThrow('belongs to another cluster');
});

test.each(['sealing.key', 'ca.key'])('no backup is taken with a %s that has been damaged', async (name) => {
  const manager = await runManager();
  writeFileSync(join(manager.dataDir, 'manager', name), 'x');
  await expect(contentOf(manager)).rejects.toThrow(name);
});

test('a schedule keeps the last few, and no file that is not its own is touched', async () => {
  const folder = join(tempDir(), 'backups');
  const first = await runManager();
  const { id } = await first.admin.call('GET', '/v1/cluster');
  await first.stop();
  const own = ['2001', '2002', '2003'].map((year) => `berth-${id}-${year}0101T000000Z.backup`);
  const foreign = ['berth-other-20000101T000000Z.backup', `berth-${id}-keep-this.backup`];
  mkdirSync(folder);
  for (const name of [...own, ...foreign]) writeFileSync(join(folder, name), '');

  const backups = { cron: '* * * * * *', folder, keep: 2, secret: SECRET };
  const manager = await runManager({ dataDir: first.dataDir, backups });
  const made = await eventually(() => {
    const names = readdirSync(folder).filter((name) => !foreign.includes(name));
    expect([names.length, names.some((name) => own.includes(name) || !name.endsWith('.backup'))]).toEqual([2, false]);
    const path = join(folder, names[1]);
    return { mode: statSync(path).mode & 0o777, file: readFileSync(path) };
  });
  await manager.stop();
  expect([readdirSync(folder), made.mode]).toEqual([expect.arrayContaining(foreign), 0o600]);
  expect(await restoreBackup(await open(made.file), tempDir())).toMatchObject({ clusterId: id });
});

test("a backup with Unicode's line separators in a user's text is restored", async () => {
  const original = await runManager();
  const labels = { note: 'a\u2028b\u2029c' };
  await original.join('n1');
  await original.admin.call('PATCH', '/v1/nodes/n1', { setLabels: labels });
  const dataDir = tempDir();
  await restoreBackup(await contentOf(original), dataDir);
  expect(await (await runManager({ dataDir })).admin.call('GET', '/v1/nodes/n1')).toMatchObject({ labels });
});
