import { Readable } from 'node:stream';
import { expect, test } from 'vitest';
import { justAfter, logLines } from '../../../agent/docker/output.ts';

test.each([
  ['1970-01-01T00:00:01.999999999Z', '2.000000000'],
  ['1970-01-01T01:00:00.5+01:00', '0.500000001'],
  ['2001-09-09T01:46:40Z', '1000000000.000000001'],
])('just after %s is %s', (time, since) => {
  expect(justAfter(time)).toBe(since);
});

test('log lines are whole however the bytes are cut, and a long one is not split through a character', async () => {
  const text = Buffer.from(`${'€'.repeat(30_000)}\r\n`);
  const frames = [];
  for (let at = 0; at < text.length; at += 16_384) {
    const entry = Buffer.concat([Buffer.from('T '), text.subarray(at, at + 16_384)]);
    const header = Buffer.from([2, 0, 0, 0, 0, 0, 0, 0]);
    header.writeUInt32BE(entry.length, 4);
    frames.push(header.subarray(0, 5), header.subarray(5), entry.subarray(0, 100), entry.subarray(100));
  }
  const lines = (await Readable.from(logLines(Readable.from(frames))).toArray()).flat();
  expect(lines).toEqual([21_845, 8155].map((count) => ({ time: 'T', source: 'stderr', text: '€'.repeat(count) })));
});
