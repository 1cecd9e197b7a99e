import { expect, onTestFinished, test, vi } from 'vitest';
import { onSchedule } from '../../../shared/util/cron-timer.ts';

function ticking(start) {
  vi.useFakeTimers({ now: new Date(start) });
  const tick = vi.fn();
  const cancel = onSchedule('*/10 * * * * *', tick, 'UTC');
  onTestFinished(() => void vi.useRealTimers());
  vi.advanceTimersByTime(30_000);
  expect(tick).toHaveBeenCalledTimes(3);
  return { tick, cancel };
}

test('a clock that is set from 1970 to today costs one tick, not one for each that was missed', () => {
  const { tick, cancel } = ticking('1970-01-01T00:00:00Z');
  vi.setSystemTime('2026-01-01T00:00:00Z');
  vi.advanceTimersByTime(20_000);
  cancel();
  vi.advanceTimersByTime(60_000);
  expect(tick).toHaveBeenCalledTimes(5);
});

test('the ticks go on when the clock is set back', () => {
  const { tick } = ticking('2026-01-01T00:00:00Z');
  vi.setSystemTime('2016-01-01T00:00:00Z');
  vi.advanceTimersByTime(30_000);
  expect(tick).toHaveBeenCalledTimes(5);
});
