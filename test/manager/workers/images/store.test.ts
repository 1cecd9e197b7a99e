import { readdirSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { PassThrough, Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { gzipSync } from 'node:zlib';
import { expect, test } from 'vitest';
import { State } from '../../../../manager/core/state/state.ts';
import { ImageStore, UNCLAIMED_MS } from '../../../../manager/workers/images/store.ts';
import { shippedTag } from '../../../../shared/model/image.ts';
import { FakeClock } from '../../../agent/support/fakes.ts';
import { eventually, untilPasses } from '../../../support/eventually.ts';
import { clientOf, quiet, runManager, tempDir } from '../../running.ts';
import { service, stackOf } from '../../world.ts';
import { digestOf } from '../registry/servers.ts';
import { filesOf, LAYER, layeredImage, savedImage, tarOf } from './archives.ts';

async function start() {
  const manager = await runManager();
  const send = async (id, bytes) =>
    (
      await manager.admin.open('PUT', `/v1/images/${id}`, Buffer.isBuffer(bytes) ? Readable.from([bytes]) : bytes)
    ).resume();
  const deploy = (services, more = {}) =>
    manager.admin.call('PUT', '/v1/stacks/demo', { ...stackOf(services), ...more });
  return { ...manager, send, deploy, files: () => readdirSync(join(manager.dataDir, 'manager', 'images')) };
}

const ON_N1 = { constraints: ['node.hostname == n1'] };
const shipping = (...ids) => ({
  web: service({ placement: ON_N1, imageSource: { shipped: ids.map((id) => ({ id, platform: 'linux/amd64' })) } }),
});

/** It names the image, and leaves no task for an agent to stop when it is removed. */
const unscaled = (id) => ({ web: { ...shipping(id).web, replicas: 0 } });

async function joinBoth(manager) {
  const joined = await Promise.all(['n1', 'n2'].map((name) => manager.join(name)));
  const fingerprint = {
    platform: { os: 'linux', arch: 'amd64' },
    drivers: { docker: { detected: true, healthy: true } },
  };
  for (const node of joined)
    await manager.connect(node, { facts: { hostname: node.name, address: '127.0.0.1', fingerprint } });
  return joined.map(({ secret }) => clientOf({ ...manager.credential, secret }));
}

test("only a node with a task for it gets an image, and with no tag but Berth's", async () => {
  const manager = await start();
  const [n1, n2] = await joinBoth(manager);
  const { id, files } = savedImage();
  await manager.send(id, await tarOf(files));
  const fetchAs = async (client) => filesOf(await buffer(await client.open('GET', `/v1/node/images/${id}`)));
  await expect(fetchAs(n1)).rejects.toThrow('no task of this node needs that image');
  await manager.deploy(shipping(id));
  const fetched = await fetchAs(n1);
  const [{ Config, RepoTags, Layers }] = JSON.parse(fetched['manifest.json']);
  expect([fetched[Config], RepoTags]).toEqual([files[`${id.slice(7)}.json`], [shippedTag(id)]]);
  expect(Layers.map((name) => fetched[name])).toEqual(['bytes', 'bytes']);
  expect(JSON.stringify(fetched)).not.toContain('nginx');
  await expect(n2.call('GET', `/v1/node/images/${id}/layers`)).rejects.toThrow('no task of this node needs that image');
  await expect(fetchAs(n2)).rejects.toThrow('no task of this node needs that image');
  await expect(fetchAs(manager.admin)).rejects.toThrow("a node's own secret");
});

test('only a node with a task for an image gets its login', async () => {
  const manager = await start();
  const [n1, n2] = await joinBoth(manager);
  const login = { username: 'ann', password: 'first-password' };
  const web = service({ image: 'lab.test/app', placement: ON_N1 });
  await manager.deploy({ web }, { logins: { 'lab.test': login, 'unused.test': login } });
  const ask = (client, image) => client.call('GET', `/v1/node/registry-login?image=${image}`);
  expect(await ask(n1, 'lab.test/app:latest')).toEqual({ login });
  expect(await ask(n1, 'lab.test/other:latest')).toEqual({});
  expect(await ask(n2, 'lab.test/app:latest')).toEqual({});
  await manager.deploy({ web, db: service({ image: 'unused.test/db:1', placement: ON_N1 }) });
  expect(await ask(n1, 'unused.test/db:1')).toEqual({});
  expect(await ask(n1, 'lab.test/app:latest')).toEqual({ login });
});

test("an image from containerd's store is taken under its manifest's digest", async () => {
  const manager = await start();
  const [layer, config] = ['gzipped', JSON.stringify({ rootfs: { diff_ids: [digestOf('plain')] } })];
  const manifest = JSON.stringify({ config: { digest: digestOf(config) }, layers: [{ digest: digestOf(layer) }] });
  const blob = (body) => `blobs/sha256/${digestOf(body).slice(7)}`;
  const files = Object.fromEntries([layer, config, manifest].map((body) => [blob(body), body]));
  files['manifest.json'] = JSON.stringify([{ Config: blob(config), Layers: [blob(layer)] }]);
  await manager.send(digestOf(manifest), await tarOf(files));
  expect(manager.files()).toHaveLength(2);
  await expect(manager.send(digestOf(manifest), await tarOf({ ...files, [blob(layer)]: 'other' }))).rejects.toThrow(
    'a layer',
  );
  const other = JSON.stringify({ rootfs: { diff_ids: [digestOf('another')] } });
  const swapped = {
    [blob(other)]: other,
    'manifest.json': JSON.stringify([{ Config: blob(other), Layers: [blob(layer)] }]),
  };
  await expect(manager.send(digestOf(manifest), await tarOf({ ...files, ...swapped }))).rejects.toThrow(
    'another image',
  );
});

test('an upload that is not that image, whole, is refused and leaves nothing', async () => {
  const manager = await start();
  const { id, files } = savedImage('x'.repeat(5_000_000));
  const { 'manifest.json': _, ...bare } = files;
  const whole = await tarOf(files);
  for (const [bytes, cause] of [
    [await tarOf({ ...files, [LAYER]: 'changed' }), 'a layer is missing or has changed'],
    [await tarOf(savedImage('other').files), 'it is another image than its id says'],
    [await tarOf(bare), 'its manifest of one image is missing'],
    [whole.subarray(0, 200_000), 'it is cut short'],
    [Buffer.alloc(3_000_000, 'no tar'), 'is no tar archive'],
  ]) {
    await expect(manager.send(id, bytes)).rejects.toThrow(cause);
    expect(manager.files()).toEqual([]);
  }
  const cut = new PassThrough();
  const sending = manager.send(id, cut);
  cut.write(whole.subarray(0, 200_000));
  await eventually(() => manager.files().length === 1, { intervalMs: 10 });
  cut.destroy(new Error('gone'));
  await expect(sending).rejects.toThrow();
  await eventually(() => manager.files().length === 0, { intervalMs: 10 });
  await expect(manager.deploy(shipping(id))).rejects.toThrow("the manager doesn't have box:1, the image of demo_web");
  await expect(manager.deploy(shipping())).rejects.toThrow("the manager doesn't have box:1");
});

test('images share layers, a node fetches only those that it lacks, and a layer goes with its last image', async () => {
  const manager = await start();
  const [n1] = await joinBoth(manager);
  const [first, second] = [layeredImage('base', 'one'), layeredImage('base', 'two', 'base')];
  const layerPath = (layer) => `/v1/layers/${digestOf(layer)}`;
  const has = async (layer) => (await manager.admin.call('POST', `${layerPath(layer)}/reserve`)).stored;
  const sendLayer = async (layer, bytes) =>
    (await manager.admin.open('PUT', layerPath(layer), Readable.from([bytes]))).resume();
  await manager.send(first.id, await tarOf(first.files));
  await manager.admin.call('PUT', '/v1/stacks/other', stackOf(unscaled(first.id), 'other'));
  expect([await has('base'), await has('two')]).toEqual([true, false]);
  await expect(manager.send(second.id, await tarOf(second.outline))).rejects.toThrow('a layer is missing');
  for (const wrong of [gzipSync('three'), gzipSync('two').subarray(0, -4), Buffer.from('three'), Buffer.alloc(0)])
    await expect(sendLayer('two', wrong)).rejects.toThrow('that is not the layer');
  expect(await has('two')).toBe(false);
  await sendLayer('two', gzipSync('two'));
  await manager.send(second.id, await tarOf(second.outline));
  await manager.deploy(shipping(second.id));
  const layers = () => manager.files().filter((name) => name.endsWith('.layer'));
  expect(layers()).toHaveLength(3);

  const path = `/v1/node/images/${second.id}`;
  const fetched = async (skip) =>
    Object.values(await filesOf(await buffer(await n1.open('GET', `${path}?skip=${skip}`)))).filter((text) =>
      /^\w/.test(text),
    );
  expect(await n1.call('GET', `${path}/layers`)).toEqual({ diffIds: ['base', 'two', 'base'].map(digestOf) });
  expect(await Promise.all([0, 1, 2, 3].map(fetched))).toEqual([['base', 'two'], ['two', 'base'], ['base'], []]);
  await manager.admin.call('DELETE', '/v1/stacks/other');
  await untilPasses(() => expect(layers()).toHaveLength(2), { intervalMs: 10 });
  expect(await fetched(0)).toEqual(['base', 'two']);

  rmSync(join(manager.dataDir, 'manager', 'images', layers()[0]));
  expect(await manager.admin.call('POST', `/v1/images/${second.id}/reserve`)).toEqual({ stored: false });
});

test('a whole archive, as 0.6.0 stored it, is served as it is and deleted with its last revision', async () => {
  const manager = await start();
  const [n1] = await joinBoth(manager);
  const [{ id, files }, other] = [savedImage(), savedImage('other')];
  const archive = await tarOf(files);
  for (const each of [id, other.id])
    writeFileSync(join(manager.dataDir, 'manager', 'images', `${each.slice(7)}.tar`), archive);
  await manager.deploy(shipping(id));
  await manager.admin.call('PUT', '/v1/stacks/other', stackOf(unscaled(other.id), 'other'));
  expect(await n1.call('GET', `/v1/node/images/${id}/layers`)).toEqual({ diffIds: [] });
  expect(await buffer(await n1.open('GET', `/v1/node/images/${id}`))).toEqual(archive);
  await manager.admin.call('DELETE', '/v1/stacks/other');
  await untilPasses(() => expect(manager.files()).toEqual([`${id.slice(7)}.tar`]), { intervalMs: 10 });
});

test('an image whose file is lost is asked for again, and sending it rolls nothing', async () => {
  const manager = await start();
  const [n1] = await joinBoth(manager);
  const { id, files } = savedImage();
  const reserve = () => manager.admin.call('POST', `/v1/images/${id}/reserve`);
  await manager.send(id, await tarOf(files));
  await manager.deploy(shipping(id));
  expect(await reserve()).toEqual({ stored: true });
  rmSync(join(manager.dataDir, 'manager', 'images'), { recursive: true });
  expect(await reserve()).toEqual({ stored: false });
  await expect(n1.open('GET', `/v1/node/images/${id}`)).rejects.toThrow(
    'deploy again from a machine that has the image',
  );
  await manager.send(id, await tarOf(files));
  expect((await manager.deploy(shipping(id))).services).toEqual([{ name: 'demo_web', action: 'unchanged' }]);
});

test('an image stays for as long as a revision names it', async () => {
  const manager = await start();
  const images = Array.from({ length: 12 }, (_, index) => savedImage(`layer ${index}`));
  for (const { id, files } of images) {
    await manager.send(id, await tarOf(files));
    await manager.deploy(shipping(id));
  }
  const nameOf = ({ id }) => `${id.slice(7)}.json`;
  await untilPasses(() => expect(manager.files()).not.toContain(nameOf(images[1])), { intervalMs: 10 });
  expect(manager.files()).toEqual(expect.arrayContaining(images.slice(2).map(nameOf)));
  await manager.admin.call('DELETE', '/v1/stacks/demo');
  await untilPasses(() => expect(manager.files()).toEqual([]), { intervalMs: 10 });
});

test('an upload past the limit is refused, and one that no deploy follows is deleted', async () => {
  const [folder, clock] = [tempDir(), new FakeClock()];
  const loop = { listen() {}, read: async (view) => view(new State()) };
  const imageStore = new ImageStore(
    { folder, state: { cluster: {} }, loop, clock, log: quiet, stopping: new AbortController().signal },
    102_400,
  );
  await imageStore.open();
  const store = async ({ id, files }) => imageStore.store(id, Readable.from([await tarOf(files)]));
  await expect(store(savedImage('x'.repeat(200_000)))).rejects.toThrow('larger than the limit of 100 KiB');
  await store(savedImage());
  await clock.advance(UNCLAIMED_MS - 1);
  await imageStore.sweep();
  expect(readdirSync(join(folder, 'images'))).toHaveLength(2);
  await clock.advance(1);
  await untilPasses(() => expect(readdirSync(join(folder, 'images'))).toEqual([]), { intervalMs: 10 });
});
