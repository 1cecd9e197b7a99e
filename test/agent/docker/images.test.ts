import { PassThrough } from 'node:stream';
import { expect, test } from 'vitest';
import { PULL_STALL_MS, Puller } from '../../../agent/docker/images.ts';
import { jsonLines } from '../../../shared/util/streams.ts';
import { FakeClock } from '../support/fakes.ts';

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
