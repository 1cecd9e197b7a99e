import { randomBytes } from 'node:crypto';
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test, vi } from 'vitest';
import { eventually } from '../../support/eventually.ts';
import { clusterWithSecrets } from './support.ts';
import { firstBytes, head, jsonOf } from './wire.ts';

const ENDLESS = { 'content-type': 'application/octet-stream', 'content-length': 2 ** 30 };
/** More than the kernel's buffers take, so that a download that isn't read is still under way. */
const LARGE_BYTES = 16 * 2 ** 20;

test.each(['is revoked', 'expires'])('all connections of a token end when it %s', async (how) => {
  const { manager, parts, wire, agents, secretOf, image, taskId } = await clusterWithSecrets();
  const secret = await secretOf('admin', { name: 'brief', ttlMs: 600_000 });
  const drafts = () => readdirSync(join(manager.dataDir, 'manager/images')).filter((name) => name.endsWith('.part'));
  const answered = ['/v1/events?follow=true', '/v1/audit?follow=true', '/v1/logs?of=demo&follow=true', '/v1/backup'];
  const sockets = await Promise.all(answered.map((path) => wire.say(head(`GET ${path}`, secret))));
  for (const socket of sockets) expect(await firstBytes(socket)).toContain('200 OK');
  sockets.push(await wire.say(`${head('POST /v1/tokens', secret, jsonOf(16))}{"kind":`));
  sockets.push(await wire.say(head(`PUT /v1/layers/${image.id}`, secret, ENDLESS)));
  const exec = await wire.socket(secret, '/v1/exec');
  exec.send({ type: 'start', of: taskId, command: ['sh'] });
  const { stream } = await agents.n1.next(({ type }) => type === 'exec');
  await eventually(() => drafts().length === 1);
  const bystander = manager.admin.lines('/v1/events?follow=true&limit=1');
  await bystander.next();

  if (how === 'expires') vi.spyOn(parts.clock, 'nowMs').mockImplementation(() => Date.now() + 600_000);
  else expect(await wire.ask(secret, 'DELETE', '/v1/tokens/brief')).toMatchObject({ status: 200 });
  await Promise.all([exec.gone, ...sockets.map((socket) => socket.resume().gone)]).finally(vi.restoreAllMocks);
  await agents.n1.next((message) => message.type === 'cancel' && message.stream === stream);
  await eventually(() => drafts().length === 0);
  await manager.token('read');
  expect((await bystander.next()).value.type).toMatch(/^token\./);
});

test("a node's socket, downloads and transfers end when it is removed", async () => {
  const { manager, wire, nodes, agents, image, beginTransfer } = await clusterWithSecrets({
    layer: randomBytes(LARGE_BYTES),
  });
  const { transfer } = await beginTransfer();
  const sending = await wire.say(`${head(`PUT ${transfer}`, nodes.n1.secret, ENDLESS)}tar`);
  const receiving = await wire.say(head(`GET ${transfer}`, nodes.n2.secret));
  const download = await wire.say(head(`GET /v1/node/images/${image.id}`, nodes.n1.secret));
  for (const socket of [receiving, download]) expect(await firstBytes(socket)).toContain('200 OK');
  const withoutHello = await wire.socket(nodes.n1.secret, '/v1/agent');

  await manager.admin.call('DELETE', '/v1/nodes/n1?force=true');
  await Promise.all([
    agents.n1.closed,
    withoutHello.gone,
    ...[sending, receiving, download].map((it) => it.resume().gone),
  ]);
  expect(download.bytesRead).toBeLessThan(LARGE_BYTES);
});

test('the sender of a move that is cancelled is told not to use that connection again', async () => {
  const { manager, wire, nodes, beginTransfer } = await clusterWithSecrets();
  const { transfer } = await beginTransfer();
  const sending = await wire.say(`${head(`PUT ${transfer}`, nodes.n1.secret, ENDLESS)}tar`);
  await firstBytes(await wire.say(head(`GET ${transfer}`, nodes.n2.secret)));
  await manager.admin.call('DELETE', '/v1/volumes/spare/move');
  expect(await firstBytes(sending)).toMatch(/ 503 .*connection: close/s);
});
