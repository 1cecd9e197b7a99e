import { expect, test } from 'vitest';
import { DIAL_TIMEOUT_MS, Dialler } from '../../../agent/connection/dialler.ts';
import { Life, Time } from '../../../scripts/sim/fakes/time.ts';

/** Dials a manager that never answers, and gives the attempts so far. */
async function attemptsAfter(durationMs, isReached) {
  const time = new Time();
  let attempts = 0;
  const dial = (_credential, signal, reached) =>
    new Promise((_resolve, reject) => {
      attempts++;
      if (isReached) reached();
      signal.addEventListener('abort', reject);
    });
  const parts = { dial, clock: new Life(time), random: () => 0, credential() {}, onWire() {}, onFailure() {} };
  new Dialler(parts).start();
  await time.pass(durationMs);
  return attempts;
}

test('an attempt whose packets may be lost is not waited for', async () => {
  expect(await attemptsAfter(2100, false)).toBe(5);
});

test("an attempt in the manager's queue is the only one, until it is given up", async () => {
  expect(await attemptsAfter(DIAL_TIMEOUT_MS - 1, true)).toBe(1);
  expect(await attemptsAfter(DIAL_TIMEOUT_MS + 2100, true)).toBe(2);
});
