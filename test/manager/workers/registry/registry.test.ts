import { afterAll, beforeAll, expect, test } from 'vitest';
import { ask } from '../../../../manager/workers/registry/http.ts';
import { listVolumes } from '../../../../manager/workers/registry/index.ts';
import { insecureHosts } from '../../../../manager/workers/registry/trust.ts';
import { parseReference } from '../../../../shared/model/image-reference.ts';
import { connectionsFor, digestOf, lookUp, serve, startRegistry } from './servers.ts';

const OCI = {
  index: 'application/vnd.oci.image.index.v1+json',
  manifest: 'application/vnd.oci.image.manifest.v1+json',
  config: 'application/vnd.oci.image.config.v1+json',
};
const DOCKER = {
  index: 'application/vnd.docker.distribution.manifest.list.v2+json',
  manifest: 'application/vnd.docker.distribution.manifest.v2+json',
  config: 'application/vnd.docker.container.image.v1+json',
};
const PI = { os: 'linux', architecture: 'arm', variant: 'v7' };
const PC = { os: 'linux', architecture: 'amd64' };
const ATTESTATION = { os: 'unknown', architecture: 'unknown' };

let registry: Awaited<ReturnType<typeof startRegistry>>;
beforeAll(async () => {
  registry = await startRegistry();
  await registry.pushImage('library/box', 'latest', DOCKER, PC);
});
afterAll(() => registry.stop());

// Docker Hub is always replaced, so that not even a fault can send a test there.
const inspect = (reference, options = {}) => lookUp(reference, { hub: registry.host, ...options });
const redirect = (response, location) => response.writeHead(307, { location }).end();

test.each([
  ['oci', OCI],
  ['docker', DOCKER],
])('an index in the %s format gives its platforms, and a lone manifest that of its config', async (name, types) => {
  const manifests = [];
  for (const platform of [PI, ATTESTATION, PC]) {
    manifests.push({ ...(await registry.pushImage(name, platform.architecture, types, platform)), platform });
  }
  const { digest } = await registry.pushManifest(name, 'all', types.index, { manifests });
  const both = { digest, platforms: ['linux/amd64', 'linux/arm/v7'] };
  expect(await inspect(`${registry.host}/${name}:all`)).toEqual(both);
  expect(await inspect(`${registry.host}/${name}:other@${digest}`)).toEqual(both);
  expect(await inspect(`${registry.host}/${name}:arm`)).toEqual({
    digest: manifests[0].digest,
    platforms: ['linux/arm/v7'],
  });
});

test("an image's volumes are read from its config, also through an index", async () => {
  const attestation = { ...(await registry.pushImage('db', 'proof', OCI, ATTESTATION)), platform: ATTESTATION };
  const image = await registry.pushImage('db', 'one', OCI, { ...PC, config: { Volumes: { '/data': {} } } });
  await registry.pushManifest('db', 'all', OCI.index, { manifests: [attestation, { ...image, platform: PC }] });
  await registry.pushImage('db', 'none', DOCKER, { ...PC, config: { Volumes: null } });
  const options = { connections: connectionsFor(), mirrors: [], timeoutMs: 20_000 };
  const found = await Promise.all(
    ['one', 'all', 'none'].map((tag) => listVolumes(`${registry.host}/db:${tag}`, options)),
  );
  expect(found).toEqual([['/data'], ['/data'], []]);
});

test('a missing tag and an image that names no platform are told apart', async () => {
  await registry.pushImage('bare', 'latest', OCI, {});
  await expect(inspect(`${registry.host}/bare:2`)).rejects.toThrow(`${registry.host} has no such image`);
  await expect(inspect(`${registry.host}/bare`)).rejects.toThrow('does not say which platforms');
});

test('an anonymous token is fetched once, and does not follow a redirect to another host', async () => {
  const [asked, leaked] = [[], []];
  const tokens = await serve((request, response) => {
    asked.push(decodeURIComponent(request.url));
    response.end('{"access_token": "t0k"}');
  });
  const storage = await serve((request, response) => {
    leaked.push(request.headers.authorization);
    redirect(response, `http://${registry.host}${request.url}`);
  });
  const listener = await serve(
    (request, response) => {
      if (request.headers.authorization === 'Bearer t0k') return redirect(response, `http://${storage}${request.url}`);
      response.writeHead(401, { 'www-authenticate': `Bearer realm="http://${tokens}/token",service="lab"` }).end();
    },
    { tls: true },
  );
  expect((await inspect(`${listener}/library/box`)).platforms).toEqual(['linux/amd64']);
  expect(asked).toEqual(['/token?service=lab&scope=repository:library/box:pull']);
  expect(leaked).toEqual([undefined, undefined, undefined]);
});

test("mirrors are asked in turn before Docker Hub, and only for Docker Hub's images", async () => {
  const asked = [];
  const empty = await serve((request, response) => {
    asked.push(request.url);
    response.writeHead(404).end();
  });
  const mirrors = [`http://${empty}/cache/`, `http://${registry.host}/`];
  expect((await inspect('box', { mirrors, hub: empty })).platforms).toEqual(['linux/amd64']);
  await inspect(`${registry.host}/library/box`, { mirrors });
  expect(new Set(asked)).toEqual(new Set(['/cache/v2/library/box/manifests/latest']));
});

test('a mirror that hangs leaves time for Docker Hub', async () => {
  const mirrors = [`http://${await serve(() => {})}`];
  expect((await inspect('box', { mirrors, timeoutMs: 4000 })).platforms).toEqual(['linux/amd64']);
});

test('an answer that never ends meets the deadline', async () => {
  const host = await serve((_, response) => response.write('{'));
  await expect(inspect(`${host}/a`, { timeoutMs: 200 })).rejects.toThrow(`${host} did not answer within`);
});

test.each([
  ['needs a login', (response) => response.writeHead(401, { 'www-authenticate': 'Basic realm="a"' }).end()],
  ['is limiting requests', (response) => response.writeHead(429).end()],
  ["manifest can't be read", (response) => response.end('<html>')],
  ['lists no image', (response) => response.end('{"manifests": []}')],
  ['larger than the limit of 4 MiB', (response) => response.end(Buffer.alloc(5 * 2 ** 20))],
  ['redirects more than 5 times', (response) => redirect(response, '/again')],
  ['does not match its digest', (response) => response.end(JSON.stringify({ config: { digest: digestOf('') } }))],
  ['the connection was cut', (response) => response.destroy()],
])('a registry fails with "%s"', async (cause, answer) => {
  await expect(inspect(`${await serve((_, response) => answer(response))}/a`)).rejects.toThrow(cause);
});

test('a host that is not insecure gets neither plain HTTP nor a pass for its certificate', async () => {
  const connections = connectionsFor();
  const routeTo = async (url) => ({ ...(await connections.routeTo(url, [])), isInsecure: false });
  const get = (url) => ask(new URL(url), { method: 'GET' }, { routeTo, signal: new AbortController().signal });
  const untrusted = await serve((_, response) => response.end(), { tls: true });
  await expect(get(`http://${registry.host}/v2/`)).rejects.toThrow('insecure-registries');
  await expect(get(`https://${untrusted}/v2/`)).rejects.toThrow('certificate');
});

test.each([
  ['http://127.0.0.9:5000', true],
  ['http://[::1]:5000', true],
  ['http://nas.test:5000', true],
  ['http://nas.test:5001', false],
  ['http://web.test', true],
  ['http://192.0.2.7', true],
  ['http://inside.test', true],
  ['http://198.51.100.7', false],
])('%s may be insecure: %s', async (url, may) => {
  const resolve = async (name) => [name === 'inside.test' ? '192.0.2.8' : '198.51.100.8'];
  expect(await insecureHosts(['nas.test:5000', 'web.test:80', '192.0.2.0/24'], resolve)(new URL(url))).toBe(may);
});

test.each([
  ['box', 'docker.io library/box latest'],
  ['box:5000', 'docker.io library/box 5000'],
  ['index.docker.io/box:1', 'docker.io library/box 1'],
  ['me/box', 'docker.io me/box latest'],
  ['localhost/box', 'localhost box latest'],
  ['nas:5000/a/b__c:v1.2', 'nas:5000 a/b__c v1.2'],
  [`[::1]:5000/box:1@${digestOf('')}`, `[::1]:5000 box ${digestOf('')}`],
])('%s is %s', (text, parts) => {
  expect(Object.values(parseReference(text)).join(' ')).toBe(parts);
});

test.each(['', 'Box', 'box:', 'a//b', 'a/../b', 'box@sha256:12', 'nas:99999/a', 'box:a?b', 'http://nas/a'])(
  '"%s" is no image name',
  (text) => expect(() => parseReference(text)).toThrow('not a valid image name'),
);
