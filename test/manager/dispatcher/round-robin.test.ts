import { expect, onTestFinished, test, vi } from 'vitest';
import { RoundRobin } from '../../../manager/dispatcher/round-robin.ts';

test('items take a step each in turn, and what a slice leaves goes on in the next round', () => {
  vi.useFakeTimers({ toFake: ['setImmediate'] });
  let nowMs = 0;
  const clock = vi.spyOn(performance, 'now').mockImplementation(() => nowMs);
  onTestFinished(() => {
    clock.mockRestore();
    vi.useRealTimers();
  });
  const done = [];
  const roundRobin = new RoundRobin((item) => {
    const step = item.shift();
    done.push(step);
    if (step === 'slow') nowMs += 1000;
    if (item.length > 0) roundRobin.add(item);
  });
  roundRobin.add(['slow', 'a1', 'a2']);
  roundRobin.add(['b1', 'b2']);
  expect(done).toEqual(['slow']);
  vi.runAllTimers();
  expect(done).toEqual(['slow', 'a1', 'b1', 'a2', 'b2']);
});
