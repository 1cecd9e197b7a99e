import { join } from 'node:path';
import { expect, test } from 'vitest';
import { SWARM_LIMITS } from '../../../manager/swarm-api/http.ts';
import { untilPasses } from '../../support/eventually.ts';
import { CANARY, secretStack } from '../api/support.ts';
import { runManager, tempDir } from '../running.ts';
import { service, stackOf } from '../world.ts';
import { ask, filtered, watch } from './ask.ts';

async function start() {
  const socket = join(tempDir(), 'swarm.sock');
  const manager = await runManager({ swarmSocket: socket, nodeTimeoutMs: 600_000 });
  const deploy = (services) => manager.admin.call('PUT', '/v1/stacks/demo', stackOf(services));
  return { manager, socket, deploy, get: (path, method = 'GET') => ask(socket, path, method) };
}

test('every read is there with and without a version, and a version out of range is refused as Docker does', async () => {
  const { get, deploy } = await start();
  await deploy({ web: service() });
  for (const path of [
    '/_ping',
    '/version',
    '/swarm',
    '/nodes',
    '/services',
    '/services/demo_web',
    '/tasks',
    '/networks/',
    '/containers/json',
  ]) {
    const { status, body } = await get(path);
    expect(status, path).toBe(200);
    for (const prefix of ['/v1.24', '/v1.41', '/v1.52']) expect((await get(prefix + path)).body).toEqual(body);
  }
  expect(await get('/_ping', 'HEAD')).toMatchObject({ status: 200, headers: { 'api-version': '1.52' } });
  expect(await get('/v1.100/info')).toMatchObject({
    status: 400,
    body: { message: expect.stringContaining('too new') },
  });
  expect(await get('/v1.9/info')).toMatchObject({ status: 400, body: { message: expect.stringContaining('too old') } });
});

test('a write is refused with a pointer to berth, and so is a read that has no answer here', async () => {
  const { get, deploy } = await start();
  await deploy({ web: service() });
  for (const [method, path] of [
    ['DELETE', '/services/demo_web'],
    ['POST', '/v1.41/services/create'],
    ['PUT', '/containers/x/archive'],
  ])
    expect(await get(path, method)).toMatchObject({
      status: 405,
      body: { message: expect.stringContaining('berth deploy') },
    });
  expect((await get('/services')).body).toHaveLength(1);
  for (const [path, words] of [
    ['/services/demo_web/logs', 'berth logs'],
    ['/secrets', 'berth secret ls'],
    ['/secrets?filters={"label":{"com.docker.stack.namespace=demo":true}}', 'berth rm'],
    ['/containers/abc/logs', 'berth logs'],
    ['/containers/abc/archive?path=/etc', 'page not found'],
    ['/containers/abc/top', 'page not found'],
    ['/swarm/unlockkey', 'page not found'],
    ['/constructor', 'page not found'],
  ])
    expect(await get(path)).toMatchObject({ status: 404, body: { message: expect.stringContaining(words) } });
});

test('of all the places where people put a password, only labels are shown', async () => {
  const { manager, get } = await start();
  await manager.connect(await manager.join('n1'));
  const stack = secretStack(1, 'unused');
  stack.services.pop();
  await manager.admin.call('PUT', '/v1/stacks/demo?force=true', stack);
  const lists = [
    '/info',
    '/swarm',
    '/nodes',
    '/services?status=1',
    '/tasks',
    '/networks',
    `/events?until=${Date.now() / 1000}`,
  ];
  const answers = await Promise.all([...lists, '/services/demo_app?insertDefaults=1'].map((path) => get(path)));
  expect(answers.filter(({ status }) => status !== 200)).toEqual([]);
  const shown = new Set(JSON.stringify(answers).match(new RegExp(`${CANARY}[\\w-]*`, 'g')));
  expect([...shown]).toEqual([`${CANARY}-label-1`]);
});

test('a list of many pages has each task once', async () => {
  const { get, deploy } = await start();
  await deploy({ web: service({ replicas: 401 }) });
  const slots = (await get('/tasks')).body.map(({ Slot }) => Slot).sort((a, b) => a - b);
  expect(slots).toEqual(Array.from({ length: 401 }, (_, index) => index + 1));
});

test('filters that are malformed or past a limit are refused', async () => {
  const { get } = await start();
  const many = (count, value = 'a') => Array(count).fill(value);
  for (const path of [
    '/nodes?filters={',
    '/nodes/%zz',
    '/services?status=maybe',
    '/events?since=yesterday',
    ...[[], 'a', { name: 'a' }, { name: [1] }, { name: { a: 'b' } }].map((filters) => filtered('/tasks', filters)),
    filtered('/tasks', { id: many(SWARM_LIMITS.filterValues + 1) }),
    filtered('/networks', { name: many(SWARM_LIMITS.patterns + 1) }),
    filtered('/networks', { name: ['a'.repeat(SWARM_LIMITS.patternLength + 1)] }),
  ])
    expect(await get(path), path).toMatchObject({ status: 400, body: { message: expect.any(String) } });
  expect((await get(filtered('/tasks', { id: ['a'.repeat(SWARM_LIMITS.requestBytes)] }))).status).toBe(431);
  for (const filters of [null, {}, { name: null }, { name: ['('] }])
    expect(await get(filtered('/networks', filters))).toMatchObject({ status: 200, body: [] });
});

test('events tell of nodes, services and networks, live and afterwards, until the manager stops', async () => {
  const { manager, socket, get, deploy } = await start();
  const [all, scaling] = [
    await watch(socket),
    await watch(socket, filtered('/events', { service: ['demo_'], event: ['update'] })),
  ];
  await manager.join('n1');
  await manager.admin.call('PATCH', '/v1/nodes/n1', { availability: 'drain' });
  await deploy({ web: service({ networks: [{ name: 'demo_default', aliases: [] }] }) });
  const before = (await get('/services/demo_web')).body;
  await deploy({ web: service({ replicas: 2, networks: [{ name: 'demo_default', aliases: [] }] }) });
  expect((await get('/services/demo_web')).body.Version.Index).toBeGreaterThan(before.Version.Index);
  await manager.admin.call('DELETE', '/v1/stacks/demo');
  await untilPasses(() =>
    expect(all.events.map(({ Type, Action, Actor }) => [Type, Action, Actor.Attributes])).toEqual([
      ['node', 'create', { name: 'n1' }],
      ['node', 'update', { name: 'n1', 'availability.new': 'drain', 'availability.old': 'active' }],
      ['service', 'create', { name: 'demo_web' }],
      ['network', 'create', { name: 'demo_default' }],
      ['service', 'update', { name: 'demo_web', 'replicas.new': '2', 'replicas.old': '1' }],
      ['service', 'remove', { name: 'demo_web' }],
      ['network', 'remove', { name: 'demo_default' }],
    ]),
  );
  expect(scaling.events).toMatchObject([{ Actor: { ID: before.ID }, scope: 'swarm' }]);
  const past = await watch(socket, `/events?since=0&until=${Date.now() / 1000 + 0.05}`);
  await past.ended;
  expect(past.events).toEqual(all.events);
  await manager.stop();
  await all.ended;
});

test('only so many events are kept, and only so many streams are open', async () => {
  const { socket, get, deploy } = await start();
  await deploy(Object.fromEntries(Array.from({ length: 300 }, (_, index) => [`s${index}`, service({ replicas: 0 })])));
  const { body } = await get(`/events?until=${Date.now() / 1000}`);
  expect(body.trim().split('\n')).toHaveLength(SWARM_LIMITS.keptEvents);
  const streams = await Promise.all(Array.from({ length: SWARM_LIMITS.eventStreams }, () => watch(socket)));
  expect(await get('/events')).toMatchObject({ status: 503, body: { message: expect.stringContaining('close one') } });
  streams[0].close();
  await untilPasses(async () => expect((await watch(socket)).status).toBe(200), { intervalMs: 10 });
});
