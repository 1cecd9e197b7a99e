import { join } from 'node:path';
import { expect, test } from 'vitest';
import { sharedEtcd } from '../../support/etcd.ts';
import { eventually, untilPasses } from '../../support/eventually.ts';
import { clientOf, runManager, tempDir } from '../running.ts';
import { service, stackOf } from '../world.ts';
import { AS_TRAEFIK, ask, filtered, watch } from './ask.ts';

const server = sharedEtcd();

test("a standby's socket gives the leader's answers, and its own once it leads", async () => {
  const etcd = server.options({ leaderTimeoutMs: 10_000 });
  const [one, two] = [join(tempDir(), 'swarm.sock'), join(tempDir(), 'swarm.sock')];
  const newest = await runManager({ etcd, swarmSocket: one, nodeTimeoutMs: 600_000 });
  await runManager({ etcd, swarmSocket: two, join: await newest.token('manager') });
  await untilPasses(async () => expect((await ask(two, '/_ping')).headers).toMatchObject({ 'api-version': '1.52' }));
  const stream = await watch(two);
  await newest.admin.call('PUT', '/v1/stacks/demo', stackOf({ web: service({ replicas: 250 }) }));
  await untilPasses(() => expect(stream.events).toMatchObject([{ Type: 'service', Action: 'create' }]));

  const agent = await newest.connect(await newest.join('n1'));
  agent.send({ type: 'reports', reports: [] });
  const [{ id }] = (await agent.next(({ tasks }) => tasks?.length > 0)).tasks;
  const report = (status) => agent.send({ type: 'reports', reports: [{ id, containerId: 'abc', ...status }] });
  report({ state: 'running', up: true });
  await untilPasses(() => expect(stream.events.at(-1)).toMatchObject({ Type: 'container', Action: 'start' }));
  expect((await ask(two, '/containers/json', 'GET', AS_TRAEFIK)).body).toMatchObject([{ Id: 'abc' }]);
  report({ state: 'running', crashes: 1 });
  await untilPasses(() => expect(stream.events.at(-1)).toMatchObject({ Action: 'die' }));
  // The leader has been told who asks, and so gives Traefik the container as its list had it.
  expect((await ask(two, '/containers/abc/json', 'GET', AS_TRAEFIK)).body.State.Status).toBe('running');

  const long = filtered('/services', { name: ['demo', 'a'.repeat(15_000)] });
  for (const path of [
    '/v1.41/services',
    '/tasks',
    '/services/none',
    '/containers/json?all=1',
    '/containers/abc/json',
    long,
    '/../v1/tokens',
  ]) {
    const [own, relayed] = [await ask(one, path), await ask(two, path)];
    expect([relayed.status, relayed.body]).toEqual([own.status, own.body]);
  }
  expect((await ask(two, '/services/demo_web', 'DELETE')).status).toBe(405);
  for (const kind of ['read', 'agent', 'manager'])
    await expect(clientOf(await newest.token(kind)).call('GET', '/v1/swarm')).rejects.toThrow('of the kind admin');

  const { body: before } = await ask(two, '/services/demo_web');
  await newest.stop();
  await stream.ended;
  const after = await eventually(async () => {
    const { status, body } = await ask(two, '/services/demo_web');
    return status === 200 && body;
  });
  expect(after).toMatchObject({ ID: before.ID, CreatedAt: before.CreatedAt, Spec: before.Spec });
  expect(after.Version.Index).toBeGreaterThan(before.Version.Index);
});
