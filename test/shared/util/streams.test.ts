import { Readable } from 'node:stream';
import { expect, test } from 'vitest';
import { jsonLines, readAtMost } from '../../../shared/util/streams.ts';

const byteByByte = (text) =>
  Readable.from(
    [...Buffer.from(text)].map((byte) => Buffer.of(byte)),
    { objectMode: false },
  );

test('a stream is read up to the limit, and one without end no further', async () => {
  expect(String(await readAtMost(byteByByte('four'), 4))).toBe('four');
  const endless = new Readable({ read: () => endless.push('x') });
  expect([await readAtMost(endless, 4), endless.destroyed]).toEqual([undefined, true]);
});

test('only a line feed ends a line of JSON, wherever the chunks end', async () => {
  const values = ['a\u2028b\u2029c', { é: '🚢\r\n' }, 3];
  const text = values.map((value) => JSON.stringify(value)).join('\n\n');
  for (const stream of [byteByByte(text), Readable.from(Buffer.from(`${text}\n`), { objectMode: false })])
    expect(await Readable.from(jsonLines(stream)).toArray()).toEqual(values);
});
