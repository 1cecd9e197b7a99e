import { expect, test } from 'vitest';
import { ConnectionDraining, LINGER_MS } from '../../../manager/dispatcher/network/draining.ts';
import { APPLY_MS } from '../../../manager/swarm-api/traefik.ts';

test("a task that a proxy still sends to is let go once, after both that delay and the nodes' wait", () => {
  const timers = new Map();
  const clock = { after: (delayMs, callback) => timers.set(delayMs, callback) && (() => timers.delete(delayMs)) };
  const released = [];
  const draining = new ConnectionDraining(clock, (leavers) => released.push(...leavers), new Map());
  const leaver = { taskId: 't', nodeId: 'n', address: '10.212.0.2' };
  const told = () => draining.withhold('n', { tasks: [{ id: 't' }], removed: [] }, false).tasks;
  draining.hold([leaver], new Map(), LINGER_MS);
  draining.delay([leaver], (done) => clock.after(APPLY_MS, done));
  for (const delayMs of [0, LINGER_MS]) timers.get(delayMs)();
  expect([released, told()]).toEqual([[], []]);
  timers.get(APPLY_MS)();
  expect([released, told()]).toEqual([[leaver], [{ id: 't' }]]);
});
