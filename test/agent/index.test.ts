import { mkdtempSync, rmSync, statSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { dialWebSocket } from '../../agent/connection/network.ts';
import { hasJoined, startAgent } from '../../agent/index.ts';
import { startManager } from '../../manager/index.ts';
import { decodeToken, encodeToken } from '../../shared/api/token.ts';
import { ManagerClient } from '../../shared/client/client.ts';
import { recordingLog } from './support/builders.ts';

/** A real manager on loopback, and no engine. */
async function setUp() {
  const dataDir = mkdtempSync(join(tmpdir(), 'berth-agent-'));
  vi.stubEnv('DOCKER_HOST', `unix://${dataDir}/absent.sock`);
  const log = recordingLog();
  const manager = await startManager({ dataDir, listen: { host: '127.0.0.1', port: 0 }, advertise: [], log });
  const client = new ManagerClient(decodeToken(manager.localToken));
  onTestFinished(async () => {
    client.close();
    await manager.stop();
    vi.unstubAllEnvs();
    rmSync(dataDir, { recursive: true });
  });
  const { token } = await client.call('POST', '/v1/tokens', { kind: 'agent' });
  async function start(options) {
    const agent = await startAgent({ dataDir, labels: {}, log, ...options });
    onTestFinished(() => agent.stop());
    return agent;
  }
  return { dataDir, client, token, start };
}

test('an agent with no engine joins, holds its folder, and comes back as the same node without a token', async () => {
  const { dataDir, client, token, start } = await setUp();
  expect(await hasJoined(dataDir)).toBe(false);
  const first = await start({ join: token, name: 'n1', labels: { rack: 'a' } });
  await first.connected;
  const node = await client.call('GET', '/v1/nodes/n1');
  expect(node).toMatchObject({
    address: '127.0.0.1',
    labels: { rack: 'a' },
    fingerprint: { engine: { reachable: false, error: expect.stringContaining('is Docker installed and running?') } },
  });
  expect(await hasJoined(dataDir)).toBe(true);
  expect(statSync(join(dataDir, 'agent/identity.json')).mode & 0o777).toBe(0o600);
  await expect(start({})).rejects.toThrow(/another agent is already using/);

  await first.stop();
  const second = await start({});
  await second.connected;
  expect(second.name).toBe('n1');
  expect(await client.call('GET', '/v1/nodes')).toMatchObject([{ id: node.id }]);
});

test('an unknown token fails the join and frees the folder, and an unknown node is turned away', async () => {
  const { dataDir, token, start } = await setUp();
  const unknown = { ...decodeToken(token), secret: 'unknown' };
  expect(await (await start({ join: encodeToken(unknown) })).failed).toMatchObject({ code: 'unauthorized' });
  expect(await hasJoined(dataDir)).toBe(false);
  await expect(dialWebSocket(unknown, new AbortController().signal)).rejects.toMatchObject({ status: 401 });
  await (await start({ join: token })).connected;
});
