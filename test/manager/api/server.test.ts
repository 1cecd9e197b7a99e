import { readFileSync } from 'node:fs';
import { get } from 'node:https';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { LIMITS } from '../../../manager/api/guard/limits.ts';
import { decodeToken } from '../../../shared/api/token.ts';
import { untilPasses } from '../../support/eventually.ts';
import { clientOf, runManager } from '../running.ts';
import { service, stackOf } from '../world.ts';

test('a token is stored hashed, and revoking it ends its open stream', async () => {
  const manager = await runManager();
  const token = await manager.token('read', { name: 'grafana' });
  expect(readFileSync(join(manager.dataDir, 'manager/state.mdb')).includes(decodeToken(token).secret)).toBe(false);
  const events = clientOf(token).lines('/v1/events?follow=true&limit=1');
  expect((await events.next()).value.type).toBe('token.created');
  await manager.admin.call('DELETE', '/v1/tokens/grafana');
  await expect(events.next()).rejects.toThrow('lost the connection');
  await expect(clientOf(token).call('GET', '/v1/nodes')).rejects.toThrow('revoked');
});

test('an agent token expires, and gives its nodes their role', async () => {
  const manager = await runManager();
  await manager.join('boss', await manager.token('agent', { role: 'manager' }));
  expect(await manager.admin.call('GET', '/v1/nodes/boss')).toMatchObject({ role: 'manager' });
  const brief = clientOf(await manager.token('agent', { ttlMs: 1 }));
  await untilPasses(() => expect(brief.call('POST', '/v1/join', {})).rejects.toThrow('expired'));
});

test('a join can be repeated, but a name is not handed to another machine', async () => {
  const manager = await runManager();
  const { secret, ...answer } = await manager.join('n1');
  const again = await clientOf(await manager.token('agent')).call('POST', '/v1/join', {
    name: 'n1',
    labels: {},
    secret,
  });
  expect(again).toEqual(answer);
  await expect(manager.join('n1')).rejects.toThrow('berth node rm n1');
});

test('bad bodies are refused by name and change nothing', async () => {
  const { admin } = await runManager();
  const put = (services) => admin.call('PUT', '/v1/stacks/demo', stackOf(services));
  await expect(put({ web: service({ replicas: -1 }) })).rejects.toThrow('/services/0/replicas');
  await expect(put({ web: service({ teleport: true }) })).rejects.toThrow('/services/0/task/container/teleport');
  await expect(put({})).rejects.toThrow('at least one service');
  await expect(put({ web: service({ command: ['x'.repeat(LIMITS.bodyBytes)] }) })).rejects.toThrow();
  expect(await admin.call('GET', '/v1/services')).toEqual([]);
});

test('an ordinary HTTPS client accepts the certificate, given ca.crt', async () => {
  const { dataDir, addresses, credential } = await runManager();
  const options = {
    ca: readFileSync(join(dataDir, 'manager/ca.crt')),
    headers: { authorization: `Bearer ${credential.secret}` },
  };
  const response = await new Promise((resolve, reject) =>
    get(`https://${addresses[0]}/v1/cluster`, options, resolve).on('error', reject),
  );
  expect(response.resume().statusCode).toBe(200);
});

test("a client refuses another cluster's manager, and finds its own further down the list", async () => {
  const [ours, theirs] = [await runManager(), await runManager()];
  const astray = clientOf({ ...ours.credential, managers: theirs.addresses });
  await expect(astray.call('GET', '/v1/cluster')).rejects.toThrow('different cluster');
  const both = clientOf({ ...ours.credential, managers: [...theirs.addresses, ...ours.addresses] });
  expect(await both.call('GET', '/v1/cluster')).toMatchObject({ managers: ours.addresses });
});
