import { expect, test } from 'vitest';
import { eventually, untilPasses } from './eventually.ts';

const QUICKLY = { timeoutMs: 20, intervalMs: 1 };

test.each([false, undefined, null])('eventually does not take %s for success', async (value) => {
  await expect(eventually(() => value, QUICKLY)).rejects.toThrow(`still ${value}`);
});

test('eventually returns the first real value, even an empty one', async () => {
  const values = [undefined, false, null, 0];
  expect(await eventually(() => values.shift(), { intervalMs: 1 })).toBe(0);
});

test('untilPasses ends with the last failed assertion', async () => {
  await expect(untilPasses(() => expect(1).toBe(2), QUICKLY)).rejects.toThrow('expected 1 to be 2');
});
