import { join } from 'node:path';
import { expect, test } from 'vitest';
import { untilPasses } from '../../support/eventually.ts';
import { CANARY, secretStack } from '../api/support.ts';
import { runManager, tempDir } from '../running.ts';
import { service, stackOf } from '../world.ts';
import { AS_TRAEFIK, ask, filtered, watch } from './ask.ts';

/** A manager with one node, which has been given the stack's tasks. */
async function start(stack) {
  const socket = join(tempDir(), 'swarm.sock');
  const manager = await runManager({ swarmSocket: socket, nodeTimeoutMs: 600_000 });
  const fingerprint = { drivers: { docker: { detected: true, healthy: true } }, networks: ['bridge'] };
  const agent = await manager.connect(await manager.join('n1'), {
    facts: { hostname: 'n1', address: '127.0.0.1', fingerprint },
  });
  agent.ws.on('message', (data) => {
    const { name, stream, params } = JSON.parse(data);
    if (name === 'volumes.stock' && params.stack?.volumes.length !== 0)
      agent.send({ type: 'end', stream, result: { volumes: [], paths: [] } });
    else if (name !== undefined && name !== 'volumes.stock') agent.send({ type: 'end', stream, error: 'no engine' });
  });
  agent.send({ type: 'reports', reports: [] });
  await manager.admin.call('PUT', '/v1/stacks/demo?force=true', stack);
  const { tasks } = await agent.next((message) => message.tasks?.length > 0);
  const report = (status) =>
    agent.send({ type: 'reports', reports: tasks.map(({ id }) => ({ id, containerId: `c-${id}`, ...status })) });
  return { manager, agent, socket, tasks, report, get: (path) => ask(socket, path) };
}

test('of all the places where people put a password, container reads and events show only labels', async () => {
  const stack = secretStack(1, 'unused');
  stack.services.splice(1);
  const { socket, tasks, report, get } = await start(stack);
  const { events } = await watch(socket, filtered('/events', { type: ['container'] }));
  const reason = `its health check failed: ${CANARY}-output`;
  const answers = [];
  for (const [status, action] of [
    [{ state: 'running', up: true, details: { imageId: 'i', health: 'healthy' } }, 'health_status: healthy'],
    [{ state: 'running', reason, details: { imageId: 'i', health: 'unhealthy' } }, 'health_status: unhealthy'],
    [{ state: 'failed', exitCode: 1, reason }, 'die'],
  ]) {
    report(status);
    await untilPasses(() => expect(events.at(-1)?.Action).toBe(action));
    answers.push(await get('/containers/json?all=1&size=1'), await get(`/containers/c-${tasks[0].id}/json?size=1`));
  }
  expect(answers.filter(({ status }) => status !== 200)).toEqual([]);
  for (const shown of [...answers, events])
    expect([...new Set(JSON.stringify(shown).match(new RegExp(`${CANARY}[\\w-]*`, 'g')))]).toEqual([
      `${CANARY}-label-1`,
    ]);
});

test('a container that is missing or ambiguous, and a bad filter, are refused', async () => {
  const { report, get } = await start(stackOf({ web: service({ replicas: 2 }) }));
  report({ state: 'running', up: true });
  await untilPasses(async () => expect((await get('/info')).body).toMatchObject({ ContainersRunning: 2 }));
  expect(await get('/containers/none/json')).toMatchObject({
    status: 404,
    body: { message: 'No such container: none' },
  });
  for (const path of [
    '/containers/c-/json',
    '/containers/json?limit=few',
    ...['status', 'health', 'exited', 'publish', 'nonsense'].map((key) =>
      filtered('/containers/json', { [key]: ['x'] }),
    ),
  ])
    expect((await get(path)).status, path).toBe(400);
});

test('Traefik is told of what happened between its list and its stream of events', async () => {
  const { socket, report, get } = await start(stackOf({ web: service() }));
  expect((await ask(socket, '/containers/json', 'GET', AS_TRAEFIK)).body).toEqual([]);
  report({ state: 'running', up: true });
  await untilPasses(async () => expect((await get('/containers/json')).body).toHaveLength(1));
  const { events } = await watch(socket, filtered('/events', { type: ['container'] }), AS_TRAEFIK);
  await untilPasses(() => expect(events).toMatchObject([{ Action: 'create' }, { Action: 'start', scope: 'local' }]));
});

test('Traefik inspects containers as its list had them, and other clients as they are', async () => {
  const { socket, tasks, report, get } = await start(stackOf({ web: service() }));
  const statusFor = async (headers) =>
    (await ask(socket, `/containers/c-${tasks[0].id}/json`, 'GET', headers)).body.State?.Status;
  const list = () => ask(socket, '/containers/json?all=1', 'GET', AS_TRAEFIK);
  report({ state: 'running', up: true });
  await untilPasses(async () => expect((await list()).body).toHaveLength(1));
  report({ state: 'running', crashes: 1 });
  await untilPasses(async () => expect((await get('/containers/json')).body).toEqual([]));
  expect([await statusFor(AS_TRAEFIK), await statusFor({})]).toEqual(['running', 'restarting']);
  await list();
  expect(await statusFor(AS_TRAEFIK)).toBe('restarting');
});
