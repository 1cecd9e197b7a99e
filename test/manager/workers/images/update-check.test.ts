import { expect, onTestFinished, test, vi } from 'vitest';
import { systemClock } from '../../../../shared/util/clock.ts';
import { eventually, untilPasses } from '../../../support/eventually.ts';
import { clientOf, runManager } from '../../running.ts';
import { service, stackOf } from '../../world.ts';
import { digestOf, serve } from '../registry/servers.ts';

const DAY_MS = 86_400_000;

/** A registry with one repository. `tags` has a word for each tag's image, and they are listed one to a page. */
async function startRegistry(tags) {
  const registry = { tags, requests: [], status: 200 };
  const manifestOf = (word) =>
    JSON.stringify({
      schemaVersion: 2,
      mediaType: 'application/vnd.oci.image.index.v1+json',
      manifests: [{ digest: digestOf(word), size: 1, platform: { os: 'linux', architecture: 'amd64' } }],
    });
  const host = await serve(({ method, url }, response) => {
    const { pathname, searchParams } = new URL(url, 'http://registry');
    const name = pathname.split('/').at(-1);
    if (!searchParams.has('last')) registry.requests.push(`${method} ${name}`);
    if (registry.status !== 200) return response.writeHead(registry.status).end();
    if (name === 'list') {
      const [tag, next] = Object.keys(tags)
        .filter((each) => each > (searchParams.get('last') ?? ''))
        .sort();
      return response
        .writeHead(200, next ? { link: `<${pathname}?last=${tag}>; rel="next"` } : {})
        .end(JSON.stringify({ tags: [tag] }));
    }
    const body = tags[name]
      ? manifestOf(tags[name])
      : Object.values(tags)
          .map(manifestOf)
          .find((each) => digestOf(each) === name);
    return response.writeHead(200, { 'docker-content-digest': digestOf(body) }).end(body);
  });
  return Object.assign(registry, { image: (tag) => `${host}/app:${tag}` });
}

/** Lets the test move the manager's calendar. The daily check then looks at it many times a second. */
function fakeCalendar() {
  const { after } = systemClock;
  const calendar = { shiftMs: 0, ticks: 0 };
  vi.spyOn(systemClock, 'nowMs').mockImplementation(() => Date.now() + calendar.shiftMs);
  vi.spyOn(systemClock, 'after').mockImplementation((ms, callback, kind) => {
    const isTick = new Error().stack.includes('update-check.ts') && !new Error().stack.includes('registry');
    calendar.ticks += Number(isTick);
    return isTick ? after(20, callback) : after(ms, callback, kind);
  });
  onTestFinished(() => vi.restoreAllMocks());
  const afterTicks = () => {
    const { ticks } = calendar;
    return eventually(() => calendar.ticks > ticks + 2, { intervalMs: 10 });
  };
  return Object.assign(calendar, { afterTicks });
}

const deploy = (manager, stack, services) => manager.admin.call('PUT', `/v1/stacks/${stack}`, stackOf(services, stack));
const outdated = (manager, query = '') => manager.admin.call('GET', `/v1/outdated${query}`);

test('the daily check asks about each image once, with HEAD, and a restart does not repeat it', async () => {
  const calendar = fakeCalendar();
  const registry = await startRegistry({ '1.0': 'a', latest: 'a' });
  // Half a day from now, so that the hour doesn't come by itself during the test.
  const options = { lookUpImages: true, updateCheckMinute: ((new Date().getHours() + 12) % 24) * 60 };
  const manager = await runManager(options);
  const web = service({ image: registry.image('1.0'), replicas: 3 });
  await deploy(manager, 'one', { web, twin: web, edge: service({ image: registry.image('latest') }) });
  await deploy(manager, 'two', { web });
  registry.requests.length = 0;
  Object.assign(registry.tags, { latest: 'b', '1.1': 'b' });
  await calendar.afterTicks();
  expect(registry.requests).toEqual([]);

  calendar.shiftMs = DAY_MS;
  await untilPasses(async () =>
    expect(await outdated(manager)).toMatchObject([
      { service: 'one_edge', tagMoved: true, newerTags: [] },
      ...['one_twin', 'one_web', 'two_web'].map((name) => ({ service: name, tagMoved: false, newerTags: ['1.1'] })),
    ]),
  );
  await calendar.afterTicks();
  await manager.stop();
  await runManager({ ...options, dataDir: manager.dataDir });
  await calendar.afterTicks();
  expect(registry.requests.sort()).toEqual(['GET list', 'HEAD 1.0', 'HEAD latest']);
});

test('a registry that refuses is named, what was known stays, and update changes nothing', async () => {
  const registry = await startRegistry({ '1.0': 'a' });
  const manager = await runManager({ lookUpImages: true });
  await deploy(manager, 'demo', { web: service({ image: registry.image('1.0') }) });
  registry.tags['1.0'] = 'b';
  expect(await outdated(manager, '?refresh=true')).toMatchObject([{ tagMoved: true, error: null }]);
  registry.status = 429;
  const limited = expect.stringContaining('is limiting requests');
  expect(await outdated(manager, '?refresh=true')).toMatchObject([{ tagMoved: true, error: limited }]);
  expect(await manager.admin.call('POST', '/v1/update', {})).toMatchObject({ services: [], warnings: [limited] });
});

test('a deploy of the unchanged file does not undo an update', async () => {
  const registry = await startRegistry({ '1.0': 'a' });
  const manager = await runManager({ lookUpImages: true });
  const services = { web: service({ image: registry.image('1.0') }) };
  await deploy(manager, 'demo', services);
  registry.tags['1.0'] = 'b';
  await outdated(manager, '?refresh=true');
  expect((await manager.admin.call('POST', '/v1/update', {})).services).toEqual([
    { name: 'demo_web', action: 'update' },
  ]);
  await deploy(manager, 'demo', services);
  expect(await outdated(manager, '?refresh=true')).toEqual([]);
});

test('a read token makes the manager ask a registry once a minute at most', async () => {
  const registry = await startRegistry({ latest: 'a' });
  const manager = await runManager({ lookUpImages: true });
  await deploy(manager, 'demo', { web: service({ image: registry.image('latest') }) });
  const { token } = await manager.admin.call('POST', '/v1/tokens', { kind: 'read', name: 'reader' });
  registry.requests.length = 0;
  for (let count = 0; count < 3; count++) await outdated({ admin: clientOf(token) }, '?refresh=true');
  expect(registry.requests).toEqual(['HEAD latest']);
});
