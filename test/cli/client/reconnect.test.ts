import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { followLogs, measureFirst } from '../../../cli/commands/logs.ts';
import { ManagerApi } from '../../../shared/client/api.ts';
import { Unreachable } from '../../../shared/client/dial.ts';
import { Refusal } from '../../../shared/util/errors.ts';
import { captured } from '../support.ts';

const down = new Unreachable('down');
const unauthorized = new Refusal('unauthorized', 'revoked');
const gone = new Refusal('not-found', 'there is no such service');
const line = (task, seconds, text) => ({ task, time: new Date(seconds * 1000).toISOString(), text });

beforeEach(() => void vi.useFakeTimers({ now: 500_000 }));
afterEach(() => void vi.useRealTimers());

/** Each stream is its lines and then its failure. The last one is repeated. */
async function follow(query, ...streams) {
  const [paths, texts] = [[], []];
  const cluster = {
    call: async () => ({}),
    async *lines(path) {
      const stream = streams[paths.push(path) - 1] ?? streams.at(-1);
      yield* stream.slice(0, -1);
      throw stream.at(-1);
    },
  };
  const read = async () => {
    for await (const { text } of followLogs(
      { api: new ManagerApi(cluster), output: captured().output },
      { of: 'demo', ...query },
    ))
      texts.push(text);
  };
  const [error] = await Promise.all([read().catch((thrown) => thrown), vi.runAllTimersAsync()]);
  return { paths, texts: texts.join(' '), error };
}

test('logs go on after a restart with no line lost or repeated, also from a node that lags', async () => {
  const [skipped, a1, a2, b1] = [
    line('a', 590, 'old'),
    line('a', 600, 'a1'),
    line('a', 600, 'a2'),
    line('b', 570, 'b1'),
  ];
  const { paths, texts, error } = await follow(
    { tail: 1 },
    [b1, a1, down],
    [down],
    [unauthorized],
    [b1, line('b', 580, 'b2'), skipped, a1, a2, line('c', 601, 'c1'), gone],
  );
  expect([texts, error]).toEqual(['b1 a1 b2 a2 c1', gone]);
  expect([paths[0], paths[3]]).toEqual([
    '/v1/logs?of=demo&tail=1&follow=true',
    '/v1/logs?of=demo&sinceMs=540000&follow=true',
  ]);
});

test('following only new lines asks for none from before it began', async () => {
  expect((await follow({ tail: 0 }, [down], [gone])).paths[1]).toContain('sinceMs=500000');
});

test('following logs gives up on a revoked token in seconds, and on a manager that stays away in ten minutes', async () => {
  expect([(await follow({}, [unauthorized])).error, Date.now()]).toEqual([unauthorized, 503_000]);
  expect([(await follow({}, [down])).error, Date.now()]).toEqual([down, 1_103_000]);
});

test.each([3, 1500])(
  'of %i lines the first are measured before one is given, and a failure loses none',
  async (length) => {
    const lines = Array.from({ length }, (_, index) => line('a', index, 'text'));
    async function* stream() {
      yield* lines;
      throw down;
    }
    const [measure, given, measuredBefore] = [vi.fn(), [], new Set()];
    const read = async () => {
      for await (const entry of measureFirst(stream(), measure)) {
        given.push(entry);
        measuredBefore.add(measure.mock.calls.length);
      }
    };
    await expect(read()).rejects.toBe(down);
    expect([given, [...measuredBefore]]).toEqual([lines, [Math.min(length, 1000)]]);
  },
);
