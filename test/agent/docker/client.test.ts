import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { createServer } from 'node:http';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { expect, onTestFinished, test } from 'vitest';
import { chooseApiVersion, DockerClient, inPath } from '../../../agent/docker/client.ts';
import { PING_TIMEOUT_MS } from '../../../agent/docker/transport.ts';
import { eventually } from '../../support/eventually.ts';
import { FakeClock } from '../support/fakes.ts';

/**
 * A client of a server that records each request. Without `respond`, it answers with `status`, or not at all if that is
 * 0.
 */
async function engine(respond) {
  const folder = mkdtempSync(join(tmpdir(), 'berth-client-'));
  const socketPath = join(folder, 'engine.sock');
  const [clock, ending] = [new FakeClock(), new AbortController()];
  const it = {
    status: 200,
    received: [],
    sockets: [],
    clock,
    ending,
    api: new DockerClient({ socketPath, host: undefined }, clock, ending.signal),
  };
  const server = createServer(async (request, response) => {
    it.received.push({ url: request.url, body: await text(request) });
    if (respond) respond(response);
    else if (it.status) response.writeHead(it.status, { 'Content-Length': 2 }).end('OK');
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
  await eventually(() => it.received.length === 1);
  await it.clock.advance(PING_TIMEOUT_MS);
  expect(await failure).toBe('no answer from the engine within 8s');
});

test.each([
  ['1.41', '1.12', '1.41'],
  ['1.52', '1.44', '1.47'],
  ['1.100', '1.50', '1.50'],
])('an engine that speaks %s back to %s is spoken to in %s', (ApiVersion, MinAPIVersion, chosen) => {
  expect(chooseApiVersion({ ApiVersion, MinAPIVersion })).toBe(chosen);
});

test.each(['', 'a//b', '../info', 'a/.', '/a'])('the name %j is kept out of paths', (name) => {
  expect(() => inPath(name)).toThrow('not a valid name');
});

test("a volume's or network's options and a container's environment stay out of the URL", async () => {
  const { api, received } = await engine((response) => response.end('{"Id":"id","Warnings":["no swap limit"]}'));
  const options = { o: 'password=secret' };
  await api.createVolume({ Name: 'share', DriverOpts: options });
  await api.createNetwork({ Name: 'lan', Options: options });
  const created = await api.createContainer({ name: 'db', platform: undefined }, { Env: ['PASSWORD=secret'] });
  expect(created).toEqual({ Id: 'id', Warnings: ['no swap limit'] });
  expect(received).toEqual([
    { url: '/volumes/create?', body: JSON.stringify({ Name: 'share', DriverOpts: options }) },
    { url: '/networks/create?', body: JSON.stringify({ Name: 'lan', Options: options }) },
    { url: '/containers/create?name=db', body: '{"Env":["PASSWORD=secret"]}' },
  ]);
});

test.for(['inspectImage', 'inspectNetwork', 'saveImage'])(
  '%s, whose signal dockerode drops, closes its connection at the deadline',
  async (method) => {
    const { api, clock, received, sockets } = await engine(() => {});
    const failure = api[method]('name', {}).catch((error) => error.message);
    await eventually(() => received.length === 1);
    await clock.advance(30_000);
    expect(await failure).toBe('no answer from the engine within 30s');
    await eventually(() => sockets[0].destroyed);
  },
);

test('a log that is not followed is streamed all the same, until it is aborted', async () => {
  const { api, received, sockets } = await engine((response) => response.write('first'));
  const reading = new AbortController();
  const log = await api.logs('id', { follow: false, tail: undefined, since: undefined }, reading.signal);
  expect(String(await once(log, 'data'))).toBe('first');
  expect(received[0].url).toBe('/containers/id/logs?stdout=true&stderr=true&timestamps=true&follow=false');
  reading.abort();
  await eventually(() => sockets[0].destroyed);
});

test("a container that is already started or gone is no error, and a refusal keeps the engine's words", async () => {
  const statuses = [304, 404, 404, 404];
  const { api } = await engine((response) => response.writeHead(statuses.shift()).end('{"message":"No such thing"}'));
  await api.startContainer('id');
  await api.removeContainer('id');
  expect(await api.inspectContainer('id')).toBeUndefined();
  await expect(api.startContainer('id')).rejects.toMatchObject({ status: 404, message: 'No such thing' });
});
