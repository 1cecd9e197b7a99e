// Docker Hub counts each GET of a manifest as a pull. Here a proxy in front of a real registry does the counting.
import { request as forward } from 'node:http';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { runManager, tempDir } from '../../running.ts';
import { service, stackOf } from '../../world.ts';
import { lookUp, serve, startRegistry } from './servers.ts';

const TYPES = {
  manifest: 'application/vnd.oci.image.manifest.v1+json',
  config: 'application/vnd.oci.image.config.v1+json',
};

let registry: Awaited<ReturnType<typeof startRegistry>>;
beforeAll(async () => {
  registry = await startRegistry();
});
afterAll(() => registry.stop());

const push = async (name, architecture) =>
  (await registry.pushImage(name, '1', TYPES, { os: 'linux', architecture })).digest;

/** `spent` gives the methods of the requests for manifests since it was last called. */
async function countingProxy(intercept = () => false) {
  const methods = [];
  const host = await serve((request, response) => {
    const { method, url, headers } = request;
    if (url.includes('/manifests/')) methods.push(method);
    if (intercept(request, response)) return;
    forward(`http://${registry.host}${url}`, { method, headers }, (answer) => {
      answer.pipe(response.writeHead(answer.statusCode, answer.headers));
    }).end();
  });
  return { host, spent: () => methods.splice(0) };
}

test('a manifest is fetched once for each digest, and an image that is written with a known one asks nothing', async () => {
  const { host, spent } = await countingProxy();
  const dataDir = tempDir();
  let manager = await runManager({ lookUpImages: true, dataDir });
  const deploy = async (stack, image, pull = undefined) => {
    const spec = { ...stackOf({ web: service({ image: `${host}/${image}` }) }, stack), pull };
    const { warnings } = await manager.admin.call('PUT', `/v1/stacks/${stack}`, spec);
    const { imageDigest } = (await manager.admin.call('GET', '/v1/services')).find(
      ({ name }) => name === `${stack}_web`,
    );
    return [imageDigest, spent(), warnings.some((warning) => warning.includes('has a newer'))];
  };
  const first = await push('app', 'amd64');
  expect(await deploy('a', 'app:1')).toEqual([first, ['HEAD', 'GET'], false]);
  expect(await deploy('a', 'app:1')).toEqual([first, ['HEAD'], false]);
  expect(await deploy('b', `app@${first}`)).toEqual([first, [], false]);

  const second = await push('app', 'arm64');
  expect(await deploy('a', 'app:1')).toEqual([first, ['HEAD', 'GET'], true]);
  expect(await deploy('a', 'app:1')).toEqual([first, ['HEAD'], true]);
  expect(await deploy('a', 'app:1', true)).toEqual([second, ['HEAD'], false]);

  await manager.stop();
  manager = await runManager({ lookUpImages: true, dataDir });
  expect(await deploy('c', 'app:1')).toEqual([second, ['HEAD'], false]);
  expect(await deploy('b', `app@${first}`)).toEqual([first, [], false]);
  expect(await deploy('d', `other@${first}`)).toEqual([null, ['HEAD', 'GET'], false]);
});

test.each([
  ['refuses a HEAD', 405],
  ['names no digest in its answer to a HEAD', 200],
  ['says to a HEAD alone that it has no such image', 404],
])('a registry that %s gets a GET', async (_what, status) => {
  const digest = await push('plain', 'amd64');
  const { host } = await countingProxy(({ method }, response) => method === 'HEAD' && response.writeHead(status).end());
  expect(await lookUp(`${host}/plain:1`)).toEqual({ digest, platforms: ['linux/amd64'] });
});

test('a registry that is limiting requests gets no GET', async () => {
  const { host, spent } = await countingProxy((_, response) => response.writeHead(429).end());
  await expect(lookUp(`${host}/app:1`)).rejects.toThrow('is limiting requests');
  expect(spent()).toEqual(['HEAD']);
});
