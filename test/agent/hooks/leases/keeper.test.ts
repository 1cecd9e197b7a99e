import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { Keeper } from '../../../../agent/hooks/leases/keeper.ts';
import { LEASE_MS, RENEW_EVERY_MS } from '../../../../shared/model/lease.ts';
import { systemClock } from '../../../../shared/util/clock.ts';

const LEASE = { id: 'lease', address: '10.0.0.2', containerIds: ['db'] };

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

function keeperWith(answers) {
  const running = new Set(['db']);
  const keeper = new Keeper({
    clock: systemClock,
    uptimeMs: () => Date.now(),
    askManager: (_lease, isRunning) => answers.manager(isRunning),
    askStandby: () => answers.standby(),
    isRunning: (id) => running.has(id),
    kill: (id) => running.delete(id),
  });
  const status = (leases = [LEASE], isComplete = true) => keeper.update({ leases, isComplete })[0];
  status();
  return { running, status };
}

const [yes, no, never] = [async () => true, async () => false, () => new Promise(() => undefined)];

test.each([
  ['the manager', { manager: yes, standby: never }],
  ['the standby', { manager: () => Promise.reject(new Error('refused')), standby: yes }],
])('%s alone keeps a container running', async (_who, answers) => {
  const { running, status } = keeperWith(answers);
  await vi.advanceTimersByTimeAsync(3 * LEASE_MS);
  expect([running.size, status().mayStart]).toEqual([1, true]);
});

test('a container is killed when its lease ends, however late the last renewal arrives', async () => {
  const answers = { manager: no, standby: () => new Promise((resolve) => setTimeout(resolve, 10_000, true)) };
  const { running, status } = keeperWith(answers);
  answers.standby = never;
  await vi.advanceTimersByTimeAsync(LEASE_MS - 1);
  expect([running.size, status().mayStart]).toEqual([1, false]);
  await vi.advanceTimersByTimeAsync(RENEW_EVERY_MS / 4);
  expect(running.size).toBe(0);
});

test('an agent that has just started, and knows neither the lease nor the container, ends no watch', async () => {
  const { running, status } = keeperWith({ manager: never, standby: never });
  status([], false);
  status([{ ...LEASE, containerIds: [] }]);
  await vi.advanceTimersByTimeAsync(LEASE_MS + 500);
  expect(running.size).toBe(0);
});

test('a service that no longer has a standby is left alone', async () => {
  const { running, status } = keeperWith({ manager: never, standby: never });
  status([]);
  await vi.advanceTimersByTimeAsync(2 * LEASE_MS);
  expect(running.size).toBe(1);
});

test('a container that has started is told of at once, and only once', () => {
  const told = [];
  const { running, status } = keeperWith({ manager: async (isRunning) => told.push(isRunning) > 0, standby: never });
  running.clear();
  vi.advanceTimersByTime(RENEW_EVERY_MS);
  running.add('db');
  status();
  status();
  expect(told).toEqual([true, false, true]);
});
