import { once } from 'node:events';
import { request } from 'node:http';
import { text } from 'node:stream/consumers';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { MAX_BODY_BYTES, startRelay } from '../../../cli/ui/relay.ts';
import { Stage } from '../../../scripts/dashboard/stage.ts';
import { eventually } from '../../support/eventually.ts';

let stage: Stage;
let port: string;
let key: string;

beforeAll(async () => {
  stage = await Stage.open();
  await stage.join([{ name: 'n1', fingerprint: {} }]);
  await stage.deploy('demo', { web: { image: 'box:1' } });
  const url = new URL(await stage.relay());
  [port, key] = [url.port, url.hash.split('=')[1]];
}, 60_000);
afterAll(() => stage.close());

async function open(line, { body, ...headers } = {}) {
  const [method, path] = line.split(' ');
  const all = { authorization: `Bearer ${key}`, ...headers };
  const [response] = await once(request({ host: '127.0.0.1', port, method, path, headers: all }).end(body), 'response');
  return response;
}

async function ask(line, headers) {
  const response = await open(line, headers);
  return { status: response.statusCode, headers: response.headers, text: await text(response) };
}

const SCALE = ['POST /v1/scale', { body: '{"replicas":{"demo_web":3}}' }];
const desired = async () => (await stage.cluster.call('GET', '/v1/services'))[0].desired;

test('the page needs no key, sets no cookie, and may be neither framed nor read by another site', async () => {
  const { status, headers } = await ask('GET /', { authorization: '' });
  expect([status, headers['content-type']]).toEqual([200, 'text/html; charset=utf-8']);
  expect(headers['content-security-policy']).toMatch(/^default-src 'none';.*frame-ancestors 'none'/);
  expect(Object.keys(headers).filter((name) => /cookie|^access-control/.test(name))).toEqual([]);
});

test.each([
  ['no key', 401, { authorization: '' }],
  ['a wrong key', 401, { authorization: 'Bearer guess' }],
  ["another site's name as its host", 403, { host: 'rebound.test' }],
  ['a name that only starts as loopback', 403, { host: '127.0.0.1.rebound.test' }],
  ["another site's origin", 403, { origin: 'https://other.test' }],
  ['the origin of another port', 403, { origin: 'http://127.0.0.1:1' }],
  ['a sandboxed origin', 403, { origin: 'null' }],
])('a request with %s is refused, and changes nothing', async (_, status, headers) => {
  expect((await ask('GET /v1/overview', headers)).status).toBe(status);
  expect((await ask(SCALE[0], { ...SCALE[1], ...headers })).status).toBe(status);
  expect(await desired()).toBe(1);
});

test.each([
  'GET /v1/backup',
  'GET /v1/nodes/../backup',
  'GET /v1/nodes/%2e%2e/backup',
  'GET /v1/nodes/..%2fbackup',
  'POST /v1/tokens',
  'PUT /v1/stacks/demo',
  'DELETE /v1/nodes/n1',
  'GET /v1/exec',
])('%s is not passed on, even with the key', async (line) => {
  expect(await ask(line)).toMatchObject({
    status: 404,
    text: expect.stringContaining('only what the dashboard needs'),
  });
});

test("a bad body is refused, and the manager's own refusals come through", async () => {
  expect((await ask('POST /v1/scale', { body: '{' })).text).toContain('not JSON');
  const long = { 'content-length': MAX_BODY_BYTES + 1, connection: 'close' };
  expect((await ask('POST /v1/scale', long)).status).toBe(400);
  expect((await ask('POST /v1/scale', { body: '{"replicas":{"demo_web":-1}}' })).status).toBe(400);
  expect(await ask('GET /v1/nodes/n9')).toMatchObject({ status: 404, text: expect.stringContaining('n9') });
});

test('a stream ends on the node when its page goes', async () => {
  const node = stage.nodes.get('n1');
  const response = await open('GET /v1/logs?of=demo&follow=true');
  await eventually(() => node.followerCount === 1);
  response.destroy();
  await eventually(() => node.followerCount === 0);
});

test('a port that is taken is named', async () => {
  await expect(startRelay(stage.cluster, Number(port))).rejects.toThrow(`127.0.0.1:${port}: the port is in use`);
});

test("it outlasts a manager's restart with a new token, and works through a tunnel's other port", async () => {
  await stage.stopManager();
  expect((await ask('GET /v1/overview')).status).toBe(503);
  await stage.startManager();
  const tunnel = { host: 'localhost:9999', origin: 'http://localhost:9999' };
  expect((await ask(SCALE[0], { ...SCALE[1], ...tunnel })).status).toBe(200);
  expect(await desired()).toBe(3);
});
