import { once } from 'node:events';
import { connect } from 'node:net';
import { expect, test } from 'vitest';
import { runManager } from '../running.ts';

test('plain HTTP is told to use https, and a connection that is reset before its first byte harms nothing', async () => {
  const manager = await runManager();
  const url = new URL(`http://${manager.addresses[0]}/`);
  const silent = connect(Number(url.port), url.hostname);
  await once(silent, 'connect');
  const answer = await fetch(url);
  expect([answer.status, await answer.text()]).toEqual([400, expect.stringContaining('https://')]);
  silent.resetAndDestroy();
  expect(await manager.admin.call('GET', '/v1/nodes')).toEqual([]);
});
