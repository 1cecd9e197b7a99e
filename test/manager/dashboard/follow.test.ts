import { expect, onTestFinished, test } from 'vitest';
import { MAX_OVERVIEW_STREAMS } from '../../../manager/api/routes/dashboard.ts';
import { eventually } from '../../support/eventually.ts';
import { clientOf, runManager } from '../running.ts';

function follow(client) {
  const [lines, end] = [[], new AbortController()];
  onTestFinished(() => end.abort());
  const ended = (async () => {
    for await (const line of client.lines('/v1/overview?follow=true', end.signal)) lines.push(line);
  })().catch((error) => error);
  return { lines, ended, stop: () => end.abort() };
}

test('the overview says who asks, tells of a node that falls silent, and ends with its token', async () => {
  const manager = await runManager({ nodeTimeoutMs: 15_000 });
  const agent = await manager.connect(await manager.join('n1'));
  const { lines, ended } = follow(clientOf(await manager.token('read', { name: 'wall' })));
  await eventually(() => expect(lines[0]).toMatchObject({ session: { token: 'wall', kind: 'read' }, more: false }));
  expect(lines[0].nodes).toMatchObject([{ name: 'n1', connected: true, cpus: 4 }]);

  agent.ws.terminate();
  await eventually(() => expect(lines.at(-1).nodes).toMatchObject([{ status: 'ready', connected: false }]));
  expect(lines.at(-1).session).toBeUndefined();

  await manager.admin.call('DELETE', '/v1/tokens/wall');
  expect((await ended).message).toMatch(/lost the connection/);
});

test('a token has only so many streams of the overview, and gets one back when it closes one', async () => {
  const { admin } = await runManager();
  const open = Array.from({ length: MAX_OVERVIEW_STREAMS }, () => follow(admin));
  await eventually(() => open.every(({ lines }) => lines.length > 0));
  expect((await follow(admin).ended).message).toMatch(/16 streams of the overview open/);
  open[0].stop();
  await eventually(async () => expect(await admin.call('GET', '/v1/overview')).toMatchObject({ nodes: [] }));
});
