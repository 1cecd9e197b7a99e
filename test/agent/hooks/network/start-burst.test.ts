import { expect, test, vi } from 'vitest';
import { MAX_BURST_WAIT_MS, MAX_START_MS, StartBurst } from '../../../../agent/hooks/network/start-burst.ts';
import { FakeClock } from '../../support/fakes.ts';

function burstOf(...starting) {
  const [clock, work] = [new FakeClock(), vi.fn()];
  const burst = new StartBurst(clock);
  for (const id of starting) burst.begin(id);
  return { clock, work, burst };
}

test('work beside a lone start is done at once', () => {
  const { burst, work } = burstOf('a');
  burst.batch(work);
  expect(work).toHaveBeenCalledTimes(1);
});

test('work in a burst is done once, when the last start has ended', () => {
  const { burst, work } = burstOf('a', 'b');
  burst.batch(work);
  burst.batch(work);
  burst.end('a');
  expect(work).not.toHaveBeenCalled();
  burst.end('b');
  expect(work).toHaveBeenCalledTimes(1);
});

test('starts that hang delay work by no more than the limit, however much more comes', async () => {
  const { burst, work, clock } = burstOf('a', 'b');
  for (let half = 0; half < 4; half++) {
    burst.batch(work);
    await clock.advance(MAX_BURST_WAIT_MS / 2);
  }
  expect(work).toHaveBeenCalledTimes(2);
});

test('starts that are held back for long make no burst', async () => {
  const { burst, work, clock } = burstOf('a', 'b');
  await clock.advance(MAX_START_MS);
  burst.batch(work);
  expect(work).toHaveBeenCalledTimes(1);
});
