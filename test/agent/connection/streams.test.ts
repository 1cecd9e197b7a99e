import { expect, test } from 'vitest';
import { STREAM_WINDOW } from '../../../shared/protocol/messages.ts';
import { task } from '../support/builders.ts';
import { connected } from '../support/world.ts';

const LINE = { time: '2026-01-01T00:00:00.000000000Z', source: 'stdout', text: 'x'.repeat(1000) };
const logs = (stream) => ({ type: 'logs', stream, taskId: 'a', follow: true, chunkBytes: 2048 });

test('on a slow link, heartbeats wait behind one chunk of all the logs together', async () => {
  const it = await connected(task('a'));
  const [transport] = it.transports;
  it.engine.log = [Array(100).fill(LINE)];
  transport.drained = () => it.clock.sleep(1500);
  await it.say(...Array.from({ length: 100 }, (_, stream) => logs(stream)));
  await it.clock.advance(1000);
  expect([transport.of('output').length, transport.of('heartbeat').length]).toEqual([1, 1]);
  expect(transport.of('output')[0].lines).toHaveLength(1);
});

test("a reader that doesn't read holds up no other", async () => {
  const it = await connected(task('a'));
  const sent = (id) => it.transports[0].of('output').filter(({ stream }) => stream === id).length;
  it.engine.log = [Array(100).fill(LINE)];
  await it.say(logs(1), logs(2));
  for (let acks = 0; acks < 100; acks++) await it.say({ type: 'ack', stream: 2 });
  expect([sent(1), sent(2)]).toEqual([STREAM_WINDOW, 100]);
});

test('a command for a task that the node lacks, or that is not running, ends with the cause', async () => {
  const it = await connected(task('a', {}, { desired: 'ready' }));
  const exec = (stream, taskId) => ({ type: 'exec', stream, taskId, command: ['true'] });
  await it.say(exec(1, 'a'), exec(2, 'b'), { type: 'input', stream: 1, data: '' });
  expect(it.transports[0].of('end').map(({ error }) => error)).toEqual([
    'its container is not running',
    'the node does not have this task',
  ]);
});
