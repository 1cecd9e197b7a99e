import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { howToRedirect, savedManagerFindings } from '../../../cli/doctor/saved-managers.ts';
import { decodeToken, encodeToken } from '../../../shared/api/token.ts';
import { runManager } from '../../manager/running.ts';

function dataDirWith(file, text) {
  const dataDir = mkdtempSync(join(tmpdir(), 'berth-doctor-'));
  onTestFinished(() => rmSync(dataDir, { recursive: true }));
  mkdirSync(dirname(join(dataDir, file)));
  writeFileSync(join(dataDir, file), text);
  return dataDir;
}

function agentOf({ managers, caHash }) {
  const identity = { format: 1, secret: 's', caHash, clusterId: 'c', nodeId: 'n', name: 'n2', managers, epoch: 1 };
  return dataDirWith('agent/identity.json', JSON.stringify(identity));
}

test("an agent's saved address passes only while its own cluster's manager answers there", async () => {
  const manager = await runManager();
  const credential = decodeToken(manager.localToken);
  const own = { ...credential, managers: credential.managers.slice(0, 1) };
  expect(await savedManagerFindings(agentOf(own))).toEqual([{ name: "manager's address" }]);
  expect(await savedManagerFindings(agentOf({ ...own, caHash: '0'.repeat(64) }))).toMatchObject([
    { problem: expect.stringContaining('a different cluster') },
  ]);

  await manager.stop();
  expect(await savedManagerFindings(agentOf(own))).toMatchObject([
    {
      problem: expect.stringContaining(`n2 can't reach a manager (${own.managers[0]}: ECONNREFUSED)`),
      remedy: expect.stringContaining('--manager NEW-ADDRESS:'),
    },
  ]);
});

test('a manager that listens on an address which the machine lacks is told to change --listen', async () => {
  const listeningOn = (address) => {
    const token = encodeToken({ managers: [address], caHash: '0'.repeat(64), secret: 'a'.repeat(43) });
    return savedManagerFindings(dataDirWith('manager/local.token', token));
  };
  expect(await listeningOn('127.0.0.1:7373')).toEqual([]);
  expect(await listeningOn('198.51.100.77:7373')).toMatchObject([{ remedy: expect.stringContaining('--listen') }]);
});

test("the command for an installed agent keeps the agent's other flags", () => {
  const settings = { flags: ['--manager=10.0.0.11', '--name=pi'], dataDir: '/srv/berth', env: {} };
  expect(howToRedirect({ role: 'agent', settings }, '10.0.0.21:7373')).toBe(
    'run: sudo berth install agent --data-dir=/srv/berth --name=pi --manager=10.0.0.21:7373',
  );
});
