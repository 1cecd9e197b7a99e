import { PassThrough, Readable } from 'node:stream';
import { expect, test } from 'vitest';
import { chooseApiVersion, inPath } from '../../../agent/docker/client.ts';
import { PULL_STALL_MS, Puller } from '../../../agent/docker/images.ts';
import { justAfter, logLines } from '../../../agent/docker/output.ts';
import { redact } from '../../../agent/docker/redact.ts';
import { jsonLines } from '../../../shared/util/streams.ts';
import { FakeClock } from '../support/fakes.ts';

test.each([
  ['1.41', '1.12', '1.41'],
  ['1.52', '1.44', '1.47'],
  ['1.100', '1.50', '1.50'],
])('an engine that speaks %s back to %s is spoken to in %s', (ApiVersion, MinAPIVersion, chosen) => {
  expect(chooseApiVersion({ ApiVersion, MinAPIVersion })).toBe(chosen);
});

test.each(['', 'a//b', '../info', 'a/.', '/a'])('the name %j is kept out of paths', (name) => {
  expect(() => inPath(name)).toThrow('not a valid name');
});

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

test('environment values are hidden, quoted or not, and short ones only behind their key', () => {
  const environment = { PASS: 'a"bcd', PIN: '12' };
  expect(redact('a"bcd "a\\"bcd"\n\x1b PIN=12 port 12', { environment })).toBe('*** "***" *** port 12');
});

function pulls() {
  const clock = new FakeClock();
  const streams = {};
  const pullImage = async (image, { signal }) => {
    streams[image] = new PassThrough({ signal });
    return jsonLines(streams[image]);
  };
  const puller = new Puller(() => ({ pullImage }), clock);
  const ends = {};
  return {
    clock,
    ends,
    begin(image) {
      puller
        .pull(image, new AbortController().signal)
        .catch((error) => Object.assign(ends, { [image]: error.message }));
    },
    say: (image, line) => streams[image].write(`${JSON.stringify(line)}\r\n`),
  };
}

test('an error inside a pull fails it', async () => {
  const { begin, say, clock, ends } = pulls();
  begin('a');
  say('a', { errorDetail: { message: 'no space left on device' } });
  await clock.advance();
  expect(ends).toEqual({ a: "image a can't be pulled (no space left on device)" });
});

test('a pull with no progress is given up, unless it is queued behind one that has some', async () => {
  const { begin, say, clock, ends } = pulls();
  for (const image of ['stuck', 'queued', 'moving']) begin(image);
  say('stuck', { id: 'x', status: 'Downloading' });
  say('queued', { id: 'y', status: 'Waiting' });
  for (let round = 0; round < 4; round++) {
    say('moving', { id: 'z', status: 'Downloading', progressDetail: { current: round } });
    if (!ends.stuck) say('stuck', { id: 'x', status: 'Downloading' });
    await clock.advance(PULL_STALL_MS / 2);
  }
  expect(ends).toEqual({ stuck: "image stuck can't be pulled: no progress for 2m" });
  await clock.advance(PULL_STALL_MS);
  expect(Object.keys(ends).sort()).toEqual(['moving', 'queued', 'stuck']);
});
