import { mkdirSync, readdirSync, statSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test, vi } from 'vitest';
import { lockFolder } from '../../../shared/util/lock.ts';
import { berth, isolate } from '../support.ts';

// The machine's own /run is not the tests' to clear.
vi.mock('../../../cli/install/host-files.ts', async (original) => ({
  ...(await original()),
  removeRunFiles: async () => {},
}));

const IDENTITY = JSON.stringify({
  ...{ format: 1, secret: 's', caHash: 'h', clusterId: 'c', nodeId: 'n' },
  ...{ name: 'pi', managers: ['127.0.0.1:1'], epoch: 1 },
});

function dataDirWith(files) {
  const dataDir = isolate();
  for (const [file, text] of Object.entries(files)) {
    mkdirSync(dirname(join(dataDir, file)), { recursive: true });
    writeFileSync(join(dataDir, file), text);
  }
  const listing = () =>
    readdirSync(dataDir, { recursive: true })
      .filter((path) => statSync(join(dataDir, path)).isFile())
      .map((path) => path.replace(/^uninstalled-\w+/, 'ASIDE'))
      .sort();
  return { dataDir, listing };
}

test("folders that only have the names of Berth's are left alone", async () => {
  const { listing } = dataDirWith({ 'agent/images.json': '', 'agent/thesis.txt': '', 'manager/ca.crt': '' });
  expect(await berth('uninstall', '--yes')).toMatchObject({
    code: 0,
    stdout: expect.stringContaining('Nothing to remove'),
  });
  expect(listing()).toEqual(['agent/images.json', 'agent/thesis.txt', 'manager/ca.crt']);
});

test("a manager's data goes only once it has stopped, and what lies beside it stays", async () => {
  const { dataDir, listing } = dataDirWith({ 'manager/state.mdb': '', 'backups/one': '' });
  const unlock = await lockFolder(join(dataDir, 'manager'), 'manager');
  expect(await berth('uninstall', '--yes')).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('stop it first'),
  });
  await unlock();
  expect(listing()).toContain('manager/state.mdb');
  const { stdout } = await berth('uninstall', '--yes', '--json');
  expect(JSON.parse(stdout)).toMatchObject({ units: [], nodes: [], folders: [join(dataDir, 'manager')] });
  expect(listing()).toEqual(['ASIDE/manager/state.mdb', 'backups/one']);
});

test("only Berth's own files go, and the record of anonymous volumes stays", async () => {
  const hex = 'a'.repeat(64);
  const images = [`${hex}.layer`, 'json', 'tar'].map((ending) => `manager/images/${hex}.${ending}`);
  const users = ['agent/files/notes/1', 'agent/resolvers/mine.conf', 'manager/backups/one', 'manager/images/cat.png'];
  const staying = [
    ...users,
    'agent/anonymous-volumes.json',
    'agent/moved-folders.json',
    'agent/old-copies.json',
    'agent/placed-copies.json',
    'manager/state.mdb.bak',
  ].sort();
  const going = [
    'agent/network.jsonl',
    'agent/granted-leases.json',
    'agent/tasks.json.new',
    'agent/files/0a1b2c3d4e5f/0',
    `manager/images/${hex}.json.new`,
    'manager/local.token',
    'manager/restic-cache/a/index',
  ];
  const files = [...staying, ...going, 'manager/state.mdb', ...images];
  const { listing } = dataDirWith(Object.fromEntries(files.map((file) => [file, ''])));
  expect(await berth('uninstall')).toMatchObject({ code: 2, stderr: expect.stringContaining('Add --force') });
  expect(listing()).toEqual(files.sort());
  expect((await berth('uninstall', '--force')).stdout).toMatch(/keeps what Berth did not make: .*cat\.png/);
  expect(listing()).toEqual([...images.map((file) => `ASIDE/${file}`), 'ASIDE/manager/state.mdb', ...staying]);
  expect((await berth('uninstall')).stdout).toContain('Nothing to remove');
});

test('without an engine a node stays whole, unless that is forced', async () => {
  const { listing } = dataDirWith({ 'agent/identity.json': IDENTITY, 'manager/state.mdb': '' });
  const before = listing();
  expect(await berth('uninstall', '--yes')).toMatchObject({ code: 1, stderr: expect.stringContaining('give --force') });
  expect(listing()).toEqual(before);
  expect(await berth('uninstall', '--yes', '--force')).toMatchObject({
    code: 0,
    stderr: expect.stringContaining('rules of pi stay'),
  });
  expect(listing()).toEqual(['ASIDE/agent/identity.json', 'ASIDE/manager/state.mdb']);
});
