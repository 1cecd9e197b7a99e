import { expect, onTestFinished, test, vi } from 'vitest';
import { MAX_OVERVIEW_STREAMS } from '../../../manager/api/guard/limits.ts';
import { MAX_BACKLOG } from '../../../manager/dashboard/feed.ts';
import { sendOverview } from '../../../manager/dashboard/overview.ts';
import { systemClock } from '../../../shared/util/clock.ts';
import { eventually, untilPasses } from '../../support/eventually.ts';
import { clientOf, runManager } from '../running.ts';
import { World } from '../world.ts';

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
  await untilPasses(() => expect(lines[0]).toMatchObject({ session: { token: 'wall', kind: 'read' }, more: false }));
  expect(lines[0].nodes).toMatchObject([{ name: 'n1', connected: true, cpus: 4 }]);

  agent.ws.terminate();
  await untilPasses(() => expect(lines.at(-1).nodes).toMatchObject([{ status: 'ready', connected: false }]));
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
  await untilPasses(async () => expect(await admin.call('GET', '/v1/overview')).toMatchObject({ nodes: [] }));
});

function sending(write) {
  const { state } = new World();
  const [listeners, stopping, cutOff] = [new Set(), new AbortController(), vi.fn()];
  const listen = (listener) => {
    listeners.add(listener);
    return () => listeners.delete(listener);
  };
  const parts = {
    state,
    clock: systemClock,
    stopping: stopping.signal,
    loop: { listen, read: async (view) => view() },
  };
  const done = sendOverview(parts, { write, signal: new AbortController().signal }, { follow: true, cutOff });
  return { state, listeners, stopping, cutOff, done };
}

test('the overview ends when its manager ceases to lead, and leaves no listener', async () => {
  const write = vi.fn();
  const { state, listeners, stopping, done } = sending(write);
  await untilPasses(() => expect(write).toHaveBeenCalled());
  stopping.abort();
  await done;
  expect([listeners.size, state.presenceWatchers.size]).toEqual([0, 0]);
});

test('a reader that has stopped reading is sent no more, and is cut off once it is far behind', async () => {
  const write = vi.fn(() => new Promise(() => {}));
  const { listeners, cutOff } = sending(write);
  await untilPasses(() => expect(write).toHaveBeenCalled());
  const [commit] = listeners;
  const removals = (prefix, length) => Array.from({ length }, (_, index) => ({ kind: 'service', key: prefix + index }));
  commit(removals('early', MAX_BACKLOG));
  expect(cutOff).not.toHaveBeenCalled();
  commit(removals('late', 10));
  expect([cutOff.mock.calls.length, write.mock.calls.length]).toEqual([1, 1]);
});
