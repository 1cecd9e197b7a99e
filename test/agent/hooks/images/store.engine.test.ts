// What differs between Docker's two image stores. `npm run test:short` runs it on each engine.

import { randomBytes, randomUUID } from 'node:crypto';
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { gunzipSync, gzipSync } from 'node:zlib';
import { afterAll, expect, onTestFinished, test } from 'vitest';
import { DockerClient } from '../../../../agent/docker/client.ts';
import { hasImage, PULL_STALL_MS, Puller } from '../../../../agent/docker/images.ts';
import { loadImage } from '../../../../agent/hooks/images/load.ts';
import { choose } from '../../../../cli/deploy/images/choose.ts';
import { LocalEngine } from '../../../../cli/deploy/images/docker.ts';
import { sendImage } from '../../../../cli/deploy/images/send.ts';
import { diffIdsOf } from '../../../../manager/workers/images/archive.ts';
import { ImageFolder } from '../../../../manager/workers/images/folder.ts';
import { importBusybox } from '../../../../scripts/busybox.ts';
import { terminate } from '../../../../scripts/process.ts';
import { ManagerApi } from '../../../../shared/client/api.ts';
import { shippedTag } from '../../../../shared/model/image.ts';
import { systemClock } from '../../../../shared/util/clock.ts';
import { runManager } from '../../../manager/running.ts';
import { tarOf } from '../../../manager/workers/images/archives.ts';
import { digestOf } from '../../../manager/workers/registry/servers.ts';
import { eventually, untilPasses } from '../../../support/eventually.ts';
import { BOX_1, lab, REGISTRY } from '../../../support/lab.ts';
import { FakeClock } from '../../support/fakes.ts';

const NEVER = new AbortController().signal;
const api = new DockerClient({ socketPath: lab.socket('n1'), host: undefined }, systemClock, NEVER);
const { Arch: ARCH } = await api.negotiateVersion();
const [HOST, FOREIGN] = [`linux/${ARCH}`, 'linux/s390x'];
const IS_CONTAINERD = lab.engineName.endsWith('containerd');
const MOCK = '127.0.0.1:5002';
const OCI = 'application/vnd.oci.image';

afterAll(() =>
  lab.run('n1', ['sh', '-c', `docker images -aq --filter 'reference=*/store-*' | xargs -r docker rmi -f`]),
);

/** A registry on n1's loopback that has one index. With `stalls`, it goes silent in the middle of each layer. */
async function startRegistry({ stalls = false } = {}) {
  const files = {};
  const add = (type, body, more = {}) => {
    const [mediaType, digest] = [`${OCI}.${type}`, digestOf(body)];
    files[digest] = { mediaType, body: Buffer.from(body).toString('base64'), stalls: stalls && type.includes('layer') };
    return { mediaType, digest, size: body.length, ...more };
  };
  const document = (type, fields, more) =>
    add(type, JSON.stringify({ schemaVersion: 2, mediaType: `${OCI}.${type}`, ...fields }), more);
  const manifests = [];
  for (const architecture of [ARCH, 's390x']) {
    // containerd reports no download before its first MiB.
    const layer = await tarOf({ noise: randomBytes(stalls ? 3 * 2 ** 20 : 16) });
    const platform = { os: 'linux', architecture };
    const rootfs = { type: 'layers', diff_ids: [digestOf(layer)] };
    const config = add('config.v1+json', JSON.stringify({ ...platform, rootfs }));
    const layers = [add('layer.v1.tar+gzip', gzipSync(layer))];
    manifests.push(document('manifest.v1+json', { config, layers }, { platform }));
  }
  files.latest = files[document('index.v1+json', { manifests }).digest];
  writeFileSync(lab.path('n1', 'mock-registry.json'), JSON.stringify(files));
  const server = `
    const files = require(process.argv[1]);
    require('node:http').createServer(({ url }, response) => {
      const { mediaType = 'text/plain', body = '', stalls } = files[url.split('/').at(-1)] ?? {};
      const bytes = Buffer.from(body, 'base64');
      response.writeHead(200, { 'content-type': mediaType, 'content-length': bytes.length });
      if (stalls) response.write(bytes.subarray(0, -10));
      else response.end(bytes);
    }).listen(${MOCK.split(':')[1]}, '127.0.0.1');`;
  const child = lab.daemon('n1', 'mock-registry', [
    process.execPath,
    '-e',
    server,
    lab.path('n1', 'mock-registry.json'),
  ]);
  onTestFinished(() => terminate(child, 'SIGKILL'));
  await eventually(() => lab.output('n1', ['busybox', 'wget', '-qO-', `http://${MOCK}/latest`]));
}

test('a pull that stalls in the middle of a layer is given up, however often the engine repeats itself', async () => {
  await startRegistry({ stalls: true });
  const clock = new FakeClock();
  let [said, failure] = ['', undefined];
  async function* recorded(progress) {
    for await (const line of progress) {
      said += line.status;
      yield line;
    }
  }
  const pullImage = async (...args) => recorded(await api.pullImage(...args));
  new Puller(() => ({ pullImage }), clock).pull(`${MOCK}/store-stalled:latest`, NEVER).catch((error) => {
    failure = error.message;
  });
  await untilPasses(() => expect(said).toContain('Downloading'));
  await untilPasses(
    async () => {
      await clock.advance(PULL_STALL_MS / 4);
      expect(failure).toContain('no progress for 2m');
    },
    { intervalMs: 250, timeoutMs: 20_000 },
  );
});

test("the node has an image only if it has the variant for the task's platform", async () => {
  await startRegistry();
  const image = `${MOCK}/store-both:latest`;
  const pull = (platform) => new Puller(() => api, systemClock).pull(image, NEVER, platform);
  const has = () =>
    Promise.all([undefined, HOST, FOREIGN, 'linux/ppc64le'].map((each) => hasImage(api, image, HOST, each)));
  expect(await has()).toEqual([false, false, false, false]);
  // The classic store has one variant under a tag, and runs it whatever it is built for.
  await pull(FOREIGN);
  expect(await has()).toEqual([!IS_CONTAINERD, false, true, false]);
  await pull(undefined);
  expect(await has()).toEqual([true, true, IS_CONTAINERD, false]);
  await lab.docker('n1', 'image', 'prune', '--force');
});

test('an image that cannot be unpacked fails its load, and does not stay', async () => {
  const layer = 'not an archive';
  const config = JSON.stringify({
    os: 'linux',
    architecture: ARCH,
    rootfs: { type: 'layers', diff_ids: [digestOf(layer)] },
  });
  const id = digestOf(config);
  const manifest = [{ Config: 'config.json', RepoTags: [shippedTag(id)], Layers: ['layer.tar'] }];
  const archive = await tarOf({ 'layer.tar': layer, 'config.json': config, 'manifest.json': JSON.stringify(manifest) });
  const context = { clock: systemClock, docker: () => api, manager: () => ({ open: () => Readable.from([archive]) }) };
  await expect(loadImage(context, 'app', id, NEVER)).rejects.toThrow(/^image app can't be loaded \(.*EOF/);
  expect(await hasImage(api, shippedTag(id), HOST)).toBe(false);
});

test("where the manager can't ask the registry, a pulled image is left to the nodes and a local one is sent", async () => {
  const local = `${REGISTRY}/store-local:1`;
  await Promise.all([lab.docker('n1', 'pull', BOX_1), importBusybox(lab.engine('n1'), local, 'only here')]);
  const engine = new LocalEngine(lab.env('n1'), {});
  const had = await engine.find([BOX_1, local]);
  const useOf = async (image, status) =>
    (await choose(had.get(image), { image, status, olderNodes: [] }, () => engine.isInRegistry(image, had.get(image))))
      .use;
  expect([await useOf(BOX_1, 'unknown'), await useOf(BOX_1, 'found'), await useOf(local, 'unknown')]).toEqual([
    'registry',
    'registry',
    'send',
  ]);
});

test('of an image that shares its base with an earlier one, only the new layer travels', async () => {
  const base = `${REGISTRY}/store-base:1`;
  await importBusybox(lab.engine('n2'), base, randomUUID());
  const manager = await runManager();
  const folder = new ImageFolder(join(manager.dataDir, 'manager'));
  const [printed, fetchedBytes] = [[], []];
  const session = { api: new ManagerApi(manager.admin), output: { print: (lines) => printed.push(...lines) } };
  const engine = new LocalEngine(lab.env('n2'), {});
  let beforeLoad = async () => {};
  async function ship(word) {
    const name = `${REGISTRY}/store-${word}:1`;
    await lab.output('n2', ['docker', 'build', '-q', '-t', name, '-'], {
      input: `FROM ${base}\nRUN echo ${word} >/word`,
    });
    const { id, ...image } = (await engine.find([name])).get(name);
    await sendImage(session, engine, name, { id, ...image });
    const client = {
      async open(_, path) {
        if (path.endsWith('/layers'))
          return Readable.from([JSON.stringify({ diffIds: diffIdsOf(await folder.image(id)) })]);
        await beforeLoad();
        const archive = await buffer(await folder.read(id, Number(/skip=(\d+)/.exec(path)?.[1] ?? 0)));
        fetchedBytes.push(archive.length);
        return Readable.from([archive]);
      },
    };
    await loadImage({ clock: systemClock, docker: () => api, manager: () => client }, name, id, NEVER);
    expect(await lab.docker('n1', 'run', '--rm', '--network=none', shippedTag(id), 'cat', '/word')).toBe(word);
    return shippedTag(id);
  }
  const [first, second] = [await ship('one'), await ship('two')];
  expect(printed.filter((line) => line.startsWith('Sent ')).join()).toMatch(/^Sent 2 of 2 layers.*Sent 1 of 2 layers/);
  expect(fetchedBytes.map((bytes) => bytes > 100_000)).toEqual([true, false]);
  await lab.docker('n1', 'rmi', first);
  // The later image is whole without the earlier one.
  await lab.output('n1', [
    'sh',
    '-ec',
    `docker save ${second} >/dev/null; docker run --rm --network=none ${second} true`,
  ]);

  beforeLoad = async () => {
    if (fetchedBytes.length === 2) await lab.docker('n1', 'rmi', second);
  };
  await lab.docker('n1', 'rmi', await ship('three'));
  expect(fetchedBytes.slice(2).map((bytes) => bytes > 100_000)).toEqual([false, true]);

  // A manager of 0.6.0 shipped the base as Docker had saved it, which is not the compressed form of today's.
  const layer = gunzipSync(
    readdirSync(folder.path)
      .map((name) => readFileSync(join(folder.path, name)))
      .find(({ length }) => length > 100_000),
  );
  const config = JSON.stringify({
    os: 'linux',
    architecture: ARCH,
    rootfs: { type: 'layers', diff_ids: [digestOf(layer)] },
  });
  const earlier = shippedTag(digestOf(config));
  const manifest = JSON.stringify([{ Config: 'config.json', RepoTags: [earlier], Layers: ['layer.tar'] }]);
  const archive = await tarOf({ 'layer.tar': layer, 'config.json': config, 'manifest.json': manifest });
  await buffer(await lab.engine('n1').loadImage(Readable.from([archive])));
  const fourth = await ship('four');
  await lab.output('n1', ['sh', '-ec', `docker save ${fourth} >/dev/null; docker rmi ${fourth} ${earlier}`]);
  await lab.run('n2', [
    'docker',
    'rmi',
    base,
    ...['one', 'two', 'three', 'four'].map((word) => `${REGISTRY}/store-${word}:1`),
  ]);
});
