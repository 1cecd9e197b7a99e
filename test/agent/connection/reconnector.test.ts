import { expect, test } from 'vitest';
import { DIAL_TIMEOUT_MS, Reconnector } from '../../../agent/connection/reconnector.ts';
import { Life, Time } from '../../../scripts/sim/fakes/time.ts';

/** Dials a manager that never answers, and returns the attempts so far. */
async function attemptsAfter(durationMs, isReached) {
  const time = new Time();
  let attempts = 0;
  const dial = (_credential, signal, reached) =>
    new Promise((_resolve, reject) => {
      attempts++;
      if (isReached) reached();
      signal.addEventListener('abort', reject);
    });
  const parts = { dial, clock: new Life(time), random: () => 0, credential() {}, onConnected() {}, onFailure() {} };
  new Reconnector(parts).start();
  await time.pass(durationMs);
  return attempts;
}

test('a new attempt does not wait for one whose packets may have been lost', async () => {
  expect(await attemptsAfter(2100, false)).toBe(5);
});

test("an attempt in the manager's queue is the only one, until it is given up", async () => {
  expect(await attemptsAfter(DIAL_TIMEOUT_MS - 1, true)).toBe(1);
  expect(await attemptsAfter(DIAL_TIMEOUT_MS + 2100, true)).toBe(2);
});
