import { existsSync, mkdirSync, readdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test, vi } from 'vitest';
import { lockFolder } from '../../../shared/host/lock.ts';
import { berth, isolate } from '../support.ts';

// The machine's own /run is not the tests' to clear.
vi.mock('../../../cli/install/remains.ts', async (original) => ({ ...(await original()), clearRun: async () => {} }));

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
  return { dataDir, listing: () => readdirSync(dataDir, { recursive: true }).sort() };
}

test("folders that only have the names of Berth's are left alone", async () => {
  const { listing } = dataDirWith({ 'agent/images.json': '', 'agent/thesis.txt': '', 'manager/ca.crt': '' });
  expect(await berth('uninstall', '--yes')).toMatchObject({
    code: 0,
    stdout: expect.stringContaining('Nothing to remove'),
  });
  expect(listing()).toEqual(['agent', 'agent/images.json', 'agent/thesis.txt', 'manager', 'manager/ca.crt']);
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
  expect(JSON.parse(stdout)).toEqual({ units: [], nodes: [], folders: [join(dataDir, 'manager')] });
  expect(listing()).toEqual(['backups', 'backups/one']);
});

test('without an engine a node stays whole, unless that is forced', async () => {
  const { dataDir, listing } = dataDirWith({ 'agent/identity.json': IDENTITY, 'manager/state.mdb': '' });
  const before = listing();
  expect(await berth('uninstall', '--yes')).toMatchObject({ code: 1, stderr: expect.stringContaining('give --force') });
  expect(listing()).toEqual(before);
  expect(await berth('uninstall', '--yes', '--force')).toMatchObject({
    code: 0,
    stderr: expect.stringContaining('rules of pi stay'),
  });
  expect(existsSync(dataDir)).toBe(false);
});
