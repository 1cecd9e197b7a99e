import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { every, systemClock } from '../../../shared/util/clock.ts';

beforeEach(() => void vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout', 'performance'] }));
afterEach(() => void vi.useRealTimers());

function ticksOf(intervalMs, beginMs, forMs) {
  const ticks = [];
  vi.advanceTimersByTime(beginMs);
  const cancel = every(systemClock, intervalMs, () => ticks.push(performance.now()));
  vi.advanceTimersByTime(forMs);
  cancel();
  expect(vi.getTimerCount()).toBe(0);
  return ticks;
}

test.each([
  [1000, 300, [1000, 2000, 3000, 4000]],
  [2000, 700, [2000, 4000]],
  [1000, 998, [2000, 3000, 4000]],
])('a routine of %d ms that begins at %d falls on whole seconds', (intervalMs, beginMs, ticks) => {
  expect(ticksOf(intervalMs, beginMs, 4000)).toEqual(ticks);
});

test('a routine that is not of whole seconds keeps its own pace', () => {
  expect(ticksOf(1500, 300, 4000)).toEqual([1800, 3300]);
});

test('any other timer waits for all of its time', () => {
  const callback = vi.fn();
  vi.advanceTimersByTime(300);
  systemClock.after(1000, callback);
  vi.advanceTimersByTime(999);
  expect(callback).not.toHaveBeenCalled();
});
