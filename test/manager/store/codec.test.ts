import { expect, test } from 'vitest';
import { readFormat } from '../../../manager/store/codec.ts';

const storeWith = (...values: string[]) => ({ range: async () => values.map((value) => ({ key: 'format', value })) });

test.each(['1', '2'])('format %s, which no release wrote, is refused', async (format) => {
  await expect(readFormat(storeWith(format))).rejects.toThrow(`format ${format}, from a build before Berth 0.6.0`);
});

test('a new store and one of 0.6.0 are read', async () => {
  expect([await readFormat(storeWith()), await readFormat(storeWith('3'))]).toEqual([0, 3]);
});
