// Every name here is resolved by a test's own proxy or resolver, and leads to loopback.
import { once } from 'node:events';
import { mkdirSync, writeFileSync } from 'node:fs';
import { connect, createServer } from 'node:net';
import { dirname, join } from 'node:path';
import { pipeline } from 'node:stream';
import { afterEach, beforeAll, beforeEach, expect, onTestFinished, test, vi } from 'vitest';
import { createCa, issueServerCert } from '../../../../manager/cluster/pki/certificates.ts';
import { proxyFor } from '../../../../manager/workers/registry/proxy.ts';
import { PROXY_VARIABLES } from '../../../../shared/util/proxy.ts';
import { untilPasses } from '../../../support/eventually.ts';
import { tempDir } from '../../running.ts';
import { connectionsFor, lookUp, serve } from './servers.ts';

const INDEX = JSON.stringify({ manifests: [{ platform: { os: 'linux', architecture: 'amd64' } }] });
const FOUND = { platforms: ['linux/amd64'] };
const LOGIN = `Basic ${btoa('ann:hush@1')}`;
const answer = (_request, response) => response.writeHead(200, { 'content-length': INDEX.length }).end(INDEX);
const portOf = (host) => Number(host.split(':')[1]);
const splice = (one, other) => pipeline(one, other, one, () => undefined);

let ca = { cert: '', key: '' };
let tls = ca;
let dockerFolder = '';
beforeAll(async () => {
  ca = await createCa();
  tls = await issueServerCert(ca, ['registry.test', 'auth.test', '127.0.0.1']);
});
beforeEach(() => {
  dockerFolder = tempDir();
  vi.stubEnv('DOCKER_HOST', `unix://${dockerFolder}/no.sock`);
  for (const name of PROXY_VARIABLES) for (const each of [name, name.toLowerCase()]) vi.stubEnv(each, undefined);
});
afterEach(() => vi.unstubAllEnvs());

function write(path, text) {
  mkdirSync(dirname(join(dockerFolder, path)), { recursive: true });
  writeFileSync(join(dockerFolder, path), text);
  return join(dockerFolder, path);
}

const inspect = (image, settings = {}) => lookUp(image, { connections: connectionsFor({ dockerFolder, ...settings }) });
const trust = () => write('certs.d/registry.test/ca.crt', ca.cert);

/** Leads every tunnel to `target`, and answers plain HTTP itself. */
async function startProxy(target, { login = undefined, ...options } = {}) {
  const asked = [];
  const isLetIn = ({ method, url, headers }) =>
    asked.push(`${method} ${url}`) && headers['proxy-authorization'] === login;
  const tunnel = (request, client) => {
    if (!isLetIn(request)) return client.end('HTTP/1.1 407 No\r\n\r\n');
    if (!request.url.endsWith(':443')) return client.end('HTTP/1.1 404 No\r\n\r\n');
    client.write('HTTP/1.1 200 OK\r\n\r\n');
    splice(client, connect(portOf(target), '127.0.0.1'));
  };
  const plain = (request, response) => response.writeHead(isLetIn(request) ? 200 : 407).end(INDEX);
  return { host: await serve(plain, { on: { connect: tunnel }, ...options }), asked };
}

test.each([
  ['certs.d', trust],
  ["the system's pool", () => vi.stubEnv('SSL_CERT_FILE', write('system.pem', ca.cert))],
  ['NODE_EXTRA_CA_CERTS', () => vi.stubEnv('NODE_EXTRA_CA_CERTS', write('extra.pem', ca.cert))],
])('a CA in %s counts from the next deploy, and one for another registry does not', async (_where, add) => {
  vi.stubEnv('HTTPS_PROXY', (await startProxy(await serve(answer, { tls }))).host);
  write('certs.d/other.test/ca.crt', ca.cert);
  await expect(inspect('registry.test/app')).rejects.toThrow('certificate');
  add();
  expect(await inspect('registry.test/app')).toMatchObject(FOUND);
  await expect(inspect('other.test/app')).rejects.toThrow("does not match certificate's altnames");
});

test("a registry's client certificate and CA also serve for its token service", async () => {
  const shown = new Set();
  const registry = await serve(
    ({ headers, socket }, response) => {
      shown.add(`${headers.host} ${socket.getPeerCertificate().subjectaltname}`);
      if (headers.host === 'auth.test') return response.end('{"token": "t"}');
      if (headers.authorization) return response.end(INDEX);
      response.writeHead(401, { 'www-authenticate': 'Bearer realm="https://auth.test/token"' }).end();
    },
    { tls: { ...tls, requestCert: true, rejectUnauthorized: false } },
  );
  vi.stubEnv('HTTPS_PROXY', (await startProxy(registry)).host);
  const client = await issueServerCert(ca, ['client.test']);
  trust();
  write('certs.d/registry.test/client.cert', client.cert);
  await expect(inspect('registry.test/app')).rejects.toThrow(/client\.cert can't be used.*client\.key/);
  write('certs.d/registry.test/client.key', client.key);
  expect(await inspect('registry.test/app')).toMatchObject(FOUND);
  expect([...shown]).toEqual(['registry.test DNS:client.test', 'auth.test DNS:client.test']);
});

test.each(['http', 'https'])('look-ups share one tunnel through an %s proxy, and resolve no name', async (scheme) => {
  const proxy = await startProxy(await serve(answer, { tls }), { login: LOGIN, tls: scheme === 'https' && tls });
  vi.stubEnv('https_proxy', `${scheme}://ann:hush%401@${proxy.host}`);
  trust();
  const resolve = vi.fn();
  const connections = connectionsFor({ dockerFolder, resolve, insecureRegistries: ['127.0.0.0/8'] });
  for (const name of ['a', 'b', 'c'])
    expect(await lookUp(`registry.test/${name}`, { connections })).toMatchObject(FOUND);
  expect([proxy.asked, resolve.mock.calls]).toEqual([['CONNECT registry.test:443'], []]);
});

test('look-ups with no proxy share a connection, and resolve the name once', async () => {
  const secureConnection = vi.fn();
  const port = portOf(await serve(answer, { tls, on: { secureConnection } }));
  vi.stubEnv('HTTPS_PROXY', '127.0.0.1:1');
  vi.stubEnv('NO_PROXY', 'registry.test');
  const resolve = vi.fn(async () => [{ address: '127.0.0.1', family: 4 }]);
  const connections = connectionsFor({ dockerFolder, resolve });
  for (const name of ['a', 'b', 'c']) await lookUp(`registry.test:${port}/${name}`, { connections });
  expect([secureConnection.mock.calls.length, resolve.mock.calls.length]).toEqual([1, 1]);
});

test('an insecure registry is reached in plain HTTP through a proxy that refuses to tunnel to it', async () => {
  const proxy = await startProxy();
  for (const name of ['HTTP_PROXY', 'HTTPS_PROXY']) vi.stubEnv(name, proxy.host);
  await expect(inspect('nas.test:5000/app')).rejects.toThrow(
    `can't reach nas.test:5000 through the proxy ${proxy.host}: it answered with status 404`,
  );
  expect(await inspect('nas.test:5000/app', { insecureRegistries: ['nas.test:5000'] })).toMatchObject(FOUND);
  expect(proxy.asked.at(-1)).toBe('GET http://nas.test:5000/v2/app/manifests/latest');
});

test('a SOCKS proxy is given the name of the registry', async () => {
  const [target, asked] = [await serve(answer, { tls }), []];
  const socks = createServer(async (client) => {
    await once(client, 'data');
    client.write(Buffer.from([5, 0]));
    const [request] = await once(client, 'data');
    asked.push(request.subarray(5, -2).toString());
    client.write(Buffer.from([5, 0, 0, 1, 0, 0, 0, 0, 0, 0]));
    splice(client, connect(portOf(target), '127.0.0.1'));
  });
  await once(socks.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void socks.close());
  vi.stubEnv('HTTPS_PROXY', `socks5://127.0.0.1:${socks.address().port}`);
  trust();
  expect([await inspect('registry.test/app'), asked]).toMatchObject([FOUND, ['registry.test']]);
});

test("the engine's proxy is taken where the manager has none, with its password from daemon.json", async () => {
  const proxy = await startProxy(await serve(answer, { tls }), { login: LOGIN });
  const info = JSON.stringify({ HttpsProxy: `http://xxxxx:xxxxx@${proxy.host}`, NoProxy: 'near.test' });
  vi.stubEnv('DOCKER_HOST', `tcp://${await serve((_, response) => response.end(info))}`);
  for (const name of ['DOCKER_TLS_VERIFY', 'DOCKER_CERT_PATH']) vi.stubEnv(name, undefined);
  trust();
  await expect(inspect('registry.test/app')).rejects.toThrow(`through the proxy ${proxy.host}: it wants a login`);
  await expect(inspect('near.test/app')).rejects.toThrow("can't reach near.test: no such host");
  write('daemon.json', JSON.stringify({ proxies: { 'https-proxy': `http://ann:hush%401@${proxy.host}` } }));
  expect(await inspect('registry.test/app')).toMatchObject(FOUND);
  vi.stubEnv('HTTPS_PROXY', `http://ann:hush@${proxy.host}`);
  await expect(inspect('registry.test/app')).rejects.toThrow(/^(?!.*hush).*wants a login/);
});

test('a proxy that never answers is given up, and its connection is closed', async () => {
  const clients = [];
  const hold = (_, client) => clients.push(client.resume().on('end', () => client.end()));
  vi.stubEnv('HTTPS_PROXY', await serve(answer, { on: { connect: hold } }));
  const connections = connectionsFor({ dockerFolder });
  await expect(lookUp('registry.test/app', { connections })).rejects.toThrow(
    /through the proxy .* did not answer within 5s/,
  );
  connections.close();
  await untilPasses(() => expect(clients.map(({ destroyed }) => destroyed)).toEqual([true]));
});

test.each([
  ['https://localhost:5000', '', false],
  ['https://127.0.0.9', '', false],
  ['https://[::1]', '', false],
  ['http://a.test', '', false],
  ['https://a.test', '', true],
  ['https://a.test', '*', false],
  ['https://a.test', 'b.test, A.test', false],
  ['https://sub.a.test', 'a.test', false],
  ['https://nota.test', 'a.test', true],
  ['https://a.test', '.a.test', true],
  ['https://sub.a.test', '*.a.test', false],
  ['https://a.test', 'a.test:443', false],
  ['https://a.test:5000', 'a.test:443', true],
  ['https://192.0.2.7:5000', '192.0.2.0/24', false],
  ['https://192.0.2.7', '::/0,2.7,192.0.2.70', true],
  ['https://[2001:db8::1]', '2001:db8:0::1', false],
  ['https://[2001:db8::1]:5000', '[2001:db8::1]:5000', false],
])('%s with NO_PROXY=%s takes HTTPS_PROXY: %s', async (url, NO_PROXY, takes) => {
  const proxy = await proxyFor(new URL(url), async () => ({ HTTPS_PROXY: 'proxy.test:3128', NO_PROXY }));
  expect(proxy?.href).toBe(takes ? 'http://proxy.test:3128/' : undefined);
});
