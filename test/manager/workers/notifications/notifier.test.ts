import { readdirSync, readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { beforeEach, expect, test, vi } from 'vitest';
import { openLocalStore } from '../../../../manager/cluster/open.ts';
import { readState } from '../../../../manager/store/codec.ts';
import { systemClock } from '../../../../shared/util/clock.ts';
import { managerFolder } from '../../../../shared/util/data-dir.ts';
import { eventually, untilPasses } from '../../../support/eventually.ts';
import { clientOf, runManager } from '../../running.ts';
import { serve } from '../registry/servers.ts';

const SECRET = 'hush-hush';

/** A webhook that answers with `status`, or never if that is undefined. */
async function endpoint(status = undefined) {
  const hook = { status, requests: [], bodies: (kind) => hook.requests.filter((each) => each.body?.kind === kind) };
  const host = await serve(async (request, response) => {
    const body = await text(request);
    const { method, url, headers } = request;
    hook.requests.push({ method, url, headers, status: hook.status, body: body && JSON.parse(body) });
    if (hook.status) response.writeHead(hook.status, { location: '/elsewhere' }).end(url);
  });
  return Object.assign(hook, { host, url: `http://${host}/${SECRET}` });
}

// How full this machine's own disk is must not matter.
vi.mock('../../../../shared/util/disk-usage.ts', () => ({ diskUsage: async () => [] }));

/** The notifier's pauses are a hundred times shorter. Its deadlines, and all other timers, stay as they are. */
beforeEach(() => {
  const { after } = systemClock;
  const spy = vi.spyOn(systemClock, 'after').mockImplementation((ms, callback, kind) => {
    const isPause = /at pause .*\n.*notifier\.ts/.test(new Error().stack);
    return isPause ? after(ms / 100, callback) : after(ms, callback, kind);
  });
  return () => spy.mockRestore();
});

const add = (manager, url, more = {}) => manager.admin.call('POST', '/v1/notifications', { url, ...more });
const channels = (manager) => manager.admin.call('GET', '/v1/notifications');

/** Connects a node with a full disk, which is the problem that takes least time to be found. */
async function fillDisk(manager, node = undefined) {
  const results = { 'usage.disks': [{ path: '/data', usedBytes: 99, freeBytes: 1 }] };
  const joined = node ?? (await manager.join('n1'));
  await manager.connect(joined, { results });
  return joined;
}

const ofDisk = (hook) => hook.bodies('disk').filter(({ body }) => body.subjects.includes('/data on n1'));

test('a message is retried, outlives the manager, and waits for no other channel', async () => {
  const [silent, failing, good] = [await endpoint(), await endpoint(503), await endpoint(200)];
  const first = await runManager();
  await Promise.all([add(first, silent.url, { name: 'silent' }), add(first, failing.url, { name: 'failing' })]);
  await add(first, good.url, { name: 'good' });
  const node = await fillDisk(first);
  await untilPasses(() =>
    expect([ofDisk(silent).length, ofDisk(good).length, ofDisk(failing).length > 1]).toEqual([1, 1, true]),
  );
  expect(await channels(first)).toMatchObject([
    { name: 'failing', queued: 1, error: `${failing.host} answered with status 503` },
    { name: 'good', queued: 0, error: null },
    { name: 'silent', queued: 1 },
  ]);
  await first.stop();

  [failing.status, silent.status] = [200, 204];
  const second = await runManager({ dataDir: first.dataDir });
  await fillDisk(second, node);
  await untilPasses(async () => expect((await channels(second)).map(({ queued }) => queued)).toEqual([0, 0, 0]));
  expect(ofDisk(failing).filter(({ status }) => status === 200)).toHaveLength(1);
  expect(new Set([failing, silent, good].flatMap(ofDisk).map(({ body }) => body.id)).size).toBe(1);
  expect(ofDisk(good)).toHaveLength(1);
});

test('a message that is refused as malformed is dropped, and the channel says why', async () => {
  const [hook, manager] = [await endpoint(400), await runManager()];
  await fillDisk(manager);
  await add(manager, hook.url);
  await untilPasses(async () =>
    expect(await channels(manager)).toMatchObject([{ queued: 0, error: expect.stringMatching(/400.*--format/) }]),
  );
  expect(ofDisk(hook)).toHaveLength(1);
});

test('a URL is in no log, event, error or answer, and is sealed in the store', async () => {
  const seen = [];
  const note = (...words) => void seen.push(words);
  const manager = await runManager({ log: { debug: note, info: note, warn: note, error: note } });
  const [hook, reader] = [await endpoint(302), clientOf(await manager.token('read'))];
  await fillDisk(manager);
  const url = `http://me:${SECRET}@${hook.host}/${SECRET}?key=${SECRET}`;
  seen.push(await add(manager, url), await add(manager, url.replace('http', 'https'), { name: 'tls' }));
  for (const bad of [
    { url, name: 'twin' },
    { url: `ftp://${SECRET}` },
    { url: url + 'x'.repeat(3000) },
    { url, format: 'none' },
  ])
    await expect(manager.admin.call('POST', '/v1/notifications', bad)).rejects.toThrow(
      new RegExp(`^(?!.*${SECRET})`, 's'),
    );
  for (const name of ['webhook', 'tls']) seen.push(await manager.admin.call('POST', `/v1/notifications/${name}/test`));
  await eventually(() => JSON.stringify(seen).includes('a message to the channel webhook will be sent again'));
  for (const path of ['/v1/notifications', '/v1/cluster']) seen.push(await reader.call('GET', path));
  await expect(reader.call('POST', '/v1/notifications/webhook/test')).rejects.toThrow(/token/);
  await manager.stop();

  const store = await openLocalStore(managerFolder(manager.dataDir));
  const state = await readState(store).finally(() => store.close());
  seen.push([...state.notifications.tables.channel.values()], [...state.events.values()]);
  expect(JSON.stringify(seen)).toMatch(/give the URL that it redirects to.*sealedUrl.*channel\.added/s);
  expect(JSON.stringify(seen)).not.toContain(SECRET);
  const files = readdirSync(manager.dataDir, { recursive: true }).map((name) => join(manager.dataDir, name));
  expect(files.filter((path) => statSync(path).isFile() && readFileSync(path).includes(SECRET))).toEqual([]);
  expect(new Set(hook.requests.map((request) => request.url))).toEqual(new Set([`/${SECRET}?key=${SECRET}`]));
  expect(hook.requests[0].headers.authorization).toBe(`Basic ${btoa(`me:${SECRET}`)}`);
});

test('a heartbeat is fetched again and again, and gets no message', async () => {
  const [monitor, hook, manager] = [await endpoint(200), await endpoint(200), await runManager()];
  await fillDisk(manager);
  await add(manager, monitor.url, { format: 'heartbeat' });
  await add(manager, hook.url);
  await eventually(() => monitor.requests.length >= 3 && ofDisk(hook).length > 0);
  expect(new Set(monitor.requests.map(({ method, body }) => `${method} ${body}`))).toEqual(new Set(['GET ']));
});
