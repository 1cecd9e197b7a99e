import { setMaxListeners } from 'node:events';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { Streams } from '../../../../manager/dispatcher/streams.ts';
import { MAX_HOLD_UP_MS } from '../../../../manager/workers/logs/merge.ts';
import { LogReader } from '../../../../manager/workers/logs/reader.ts';
import { STREAM_WINDOW } from '../../../../shared/protocol/messages.ts';
import { FakeClock } from '../../../agent/support/fakes.ts';

const lineAt = (ms, text = String(ms)) => ({
  time: new Date(ms).toISOString().replace('Z', '000000Z'),
  source: 'stdout',
  text,
});

/** A node with one task of the same name, which sends its log two lines at a time, as far as the window lets it. */
function fakeNode(clock, times) {
  const node = { log: times.map((ms) => lineAt(ms)), delayMs: 0, sentCount: 0, requests: [], isSilent: false };
  let open = new Map();
  const pump = () => {
    for (const [stream, state] of node.isSilent ? [] : open) {
      while (state.credit > 0 && state.at < node.log.length) {
        const lines = node.log.slice(state.at, state.at + 2);
        state.at += lines.length;
        state.credit--;
        node.sentCount += lines.length;
        node.streams.receive({ type: 'output', stream, lines });
      }
      if (state.follow || state.at < node.log.length) continue;
      open.delete(stream);
      node.streams.receive({ type: 'end', stream });
    }
  };
  node.connect = () => {
    open = new Map();
    node.isSilent = false;
    node.streams = new Streams((message) => {
      const { type, stream, tail = Infinity, sinceMs = -1, follow } = message;
      if (type === 'logs') {
        node.requests.push(message);
        const older = node.log.filter(({ time }) => Date.parse(time) <= sinceMs).length;
        open.set(stream, { follow, credit: STREAM_WINDOW, at: Math.max(older, node.log.length - tail) });
      } else if (type === 'cancel') open.delete(stream);
      else if (open.has(stream)) open.get(stream).credit++;
      clock.after(node.delayMs, pump);
    });
  };
  node.print = (...lines) => {
    node.log.push(...lines);
    pump();
  };
  node.connect();
  return node;
}

function world(logs) {
  const clock = new FakeClock();
  const nodes = Object.fromEntries(Object.entries(logs).map(([name, times]) => [name, fakeNode(clock, times)]));
  const sourceOf = (name) => ({ nodeId: name, label: { task: name, service: 'web', slot: 1, node: name } });
  const it = { clock, nodes, sourceOf, out: [], isDone: false };
  it.write = async (values) => void it.out.push(...values.map((value) => value.warning ?? value.text));
  it.read = (query, names = Object.keys(nodes)) => {
    const writer = { write: (values) => it.write(values), signal: new AbortController().signal };
    setMaxListeners(0, writer.signal);
    const streamsOf = (name) => (nodes[name].isSilent ? undefined : nodes[name].streams);
    it.reading = new LogReader({ clock, writer, streamsOf }, { follow: false, ...query });
    void it.reading.begin(names.map(sourceOf)).then(() => Object.assign(it, { isDone: true }));
    return clock.advance();
  };
  return it;
}

test('backlogs come out whole and in time order, whatever the pace of each node', async () => {
  const node = fc.record({ times: fc.array(fc.nat(500), { maxLength: 30 }), delayMs: fc.nat(150) });
  const property = fc.asyncProperty(fc.array(node, { maxLength: 5 }), fc.boolean(), async (nodes, follow) => {
    const it = world({ ...nodes.map(({ times }) => times.map((ms) => ms + 1000).sort()) });
    for (const [index, { delayMs }] of nodes.entries()) it.nodes[index].delayMs = delayMs;
    await it.read({ follow });
    await it.clock.advance(10_000);
    expect(it.out).toEqual(nodes.flatMap(({ times }) => times.map((ms) => String(ms + 1000))).sort());
  });
  await fc.assert(property, { seed: 1, numRuns: 60 });
});

test('a slow node holds the others up only for a while, and its lines still come', async () => {
  const it = world({ a: [2, 3], b: [1] });
  it.nodes.b.delayMs = 30_000;
  await it.read({});
  await it.clock.advance(MAX_HOLD_UP_MS);
  expect(it.out).toEqual(['2', '3']);
  await it.clock.advance(30_000);
  expect([it.out, it.isDone]).toEqual([['2', '3', '1'], true]);
});

test('a node that is down, or falls silent in mid-request, costs a warning each', async () => {
  const it = world({ a: [1, 2], down: [3], cut: [4] });
  it.nodes.down.isSilent = true;
  it.nodes.cut.delayMs = 100;
  await it.read({});
  it.nodes.cut.isSilent = true;
  await it.clock.advance(500);
  expect(it.isDone).toBe(true);
  expect(it.out.sort()).toEqual([
    '1',
    '2',
    'cut is not answering, so its logs are missing',
    'down is not answering, so its logs are missing',
  ]);
});

test('a follower picks a node up again, with no line lost or repeated, even among lines of one time', async () => {
  const it = world({ a: [1000, 2000, 3000] });
  const { a } = it.nodes;
  await it.read({ follow: true, tail: 1 });
  a.print(lineAt(3000, 'twin'), lineAt(2999, 'early'));
  await it.clock.advance();
  a.isSilent = true;
  a.streams.close('lost');
  a.print(lineAt(2999, 'missed'), lineAt(4000));
  await it.clock.advance(5000);
  a.connect();
  await it.clock.advance(500);
  const warning = 'a is not answering, so its logs are missing until it is back';
  expect(it.out).toEqual(['3000', 'twin', 'early', warning, 'missed', '4000']);
});

test('with no tail, a node that was away at the start gives what it printed since', async () => {
  const it = world({ a: [1000] });
  await it.clock.advance(2000);
  it.nodes.a.isSilent = true;
  await it.read({ follow: true, tail: 0 });
  it.nodes.a.print(lineAt(2500));
  it.nodes.a.connect();
  await it.clock.advance(500);
  expect(it.out.slice(1)).toEqual(['2500']);
});

test('a follower takes a new task up once, from its first line', async () => {
  const it = world({ a: [1], b: [2, 3] });
  await it.read({ follow: true, tail: 1 }, ['a']);
  for (const names of [['a', 'b'], ['a'], ['a', 'b']]) it.reading.update(names.map(it.sourceOf), () => false);
  await it.clock.advance();
  expect(it.out).toEqual(['1', '2', '3']);
});

test("a reader that doesn't read holds one window of each task, in smaller chunks the more there are", async () => {
  const times = Array.from({ length: 100 }, (_, ms) => ms);
  const it = world({ ...Array(200).fill(times) });
  it.write = () => new Promise(() => undefined);
  await it.read({ follow: true });
  await it.clock.advance(10_000);
  for (const { sentCount, requests } of Object.values(it.nodes)) {
    expect(sentCount).toBe(2 * STREAM_WINDOW);
    expect(200 * requests[0].chunkBytes).toBeLessThanOrEqual(2 ** 21);
  }
});
