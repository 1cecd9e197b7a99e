import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { createServer } from 'node:http';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { DockerClient } from '../../../agent/docker/client.ts';
import { PING_TIMEOUT_MS } from '../../../agent/docker/transport.ts';
import { eventually } from '../../support/eventually.ts';
import { FakeClock } from '../support/fakes.ts';

async function engine() {
  const folder = mkdtempSync(join(tmpdir(), 'berth-pulse-'));
  const socketPath = join(folder, 'engine.sock');
  const [clock, ending] = [new FakeClock(), new AbortController()];
  const it = {
    status: 200,
    requests: 0,
    sockets: [],
    clock,
    ending,
    api: new DockerClient({ socketPath, host: undefined }, clock, ending.signal),
  };
  const server = createServer((_request, response) => {
    it.requests++;
    if (it.status) response.writeHead(it.status, { 'Content-Length': 2 }).end('OK');
  });
  await once(server.on('connection', (socket) => it.sockets.push(socket)).listen(socketPath), 'listening');
  onTestFinished(() => {
    ending.abort();
    server.close();
    rmSync(folder, { recursive: true });
  });
  return it;
}

test('routine pings share one connection, which ends with the session, and any other ping has its own', async () => {
  const { api, sockets, ending } = await engine();
  for (const kind of ['routine', 'routine', undefined, 'routine'] as const) await api.ping(kind);
  expect(sockets).toHaveLength(2);
  ending.abort();
  await eventually(() => sockets.every(({ destroyed }) => destroyed));
  await expect(api.ping('routine')).rejects.toThrow('cancelled');
});

test('a proxy that closes an idle connection is no outage, and one that has lost its engine is', async () => {
  const it = await engine();
  await it.api.ping('routine');
  it.sockets[0].destroy();
  await it.api.ping('routine');
  it.status = 503;
  await expect(it.api.ping('routine')).rejects.toMatchObject({ status: 503 });
});

test('a routine ping finds an engine that hangs, within one deadline', async () => {
  const it = await engine();
  it.status = 0;
  const failure = it.api.ping('routine').catch((error) => error.message);
  await eventually(() => it.requests === 1);
  await it.clock.advance(PING_TIMEOUT_MS);
  expect(await failure).toBe('no answer from the engine within 8s');
});
