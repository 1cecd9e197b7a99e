import { expect, onTestFinished, test, vi } from 'vitest';
import { FRAGMENT_BYTES, SendQueue } from '../../../manager/dispatcher/send-queue.ts';

const MIB = 1024 * 1024;

/** A connection whose writes leave only when the test says so. */
function connectionOf(sendQueue) {
  const connection = { messages: [], unsent: [], sizes: [], text: '' };
  const send = (bytes, { fin = true } = {}, done = undefined) => {
    connection.text += bytes;
    connection.sizes.push(bytes.length);
    if (done) connection.unsent.push(done);
    if (!fin) return;
    connection.messages.push(JSON.parse(connection.text));
    connection.text = '';
  };
  const drain = () => {
    while (connection.unsent.length > 0) connection.unsent.shift()();
  };
  const peer = sendQueue.peerOf({ send, close() {}, terminate() {}, bufferedAmount: 0, readyState: 1, OPEN: 1 });
  return Object.assign(connection, { peer, drain, types: () => connection.messages.map(({ type }) => type) });
}

function network(sequence, bytes) {
  const removed = { peers: [], services: ['x'.repeat(bytes)], endpoints: [] };
  return { type: 'network', epoch: 1, sequence, full: false, peers: [], services: [], endpoints: [], removed };
}

/** The first connection has taken up all the room for unsent bytes, and the second has two messages waiting. */
function blocked() {
  vi.useFakeTimers();
  onTestFinished(() => vi.useRealTimers());
  const sendQueue = new SendQueue();
  const [slow, other] = [connectionOf(sendQueue), connectionOf(sendQueue)];
  slow.peer.send(network(1, 16 * MIB));
  other.peer.send(network(1, 0));
  other.peer.send({ type: 'cancel', stream: 1 });
  return { slow, other };
}

test.each([10, MIB])('messages that share lists of %i bytes arrive whole, each with its own number', (bytes) => {
  vi.useFakeTimers();
  onTestFinished(() => vi.useRealTimers());
  const connection = connectionOf(new SendQueue());
  const first = network(1, bytes);
  const sent = [first, { ...first, sequence: 2 }];
  for (const message of sent) connection.peer.send(message);
  connection.drain();
  expect(connection.messages).toEqual(sent);
  expect(Math.max(...connection.sizes)).toBeLessThanOrEqual(FRAGMENT_BYTES);
});

test('while too much is unsent only heartbeats go, and the rest follows in order', () => {
  const { slow, other } = blocked();
  other.peer.send({ type: 'heartbeat' });
  expect(other.types()).toEqual(['heartbeat']);
  slow.drain();
  expect(other.types()).toEqual(['heartbeat', 'network', 'cancel']);
});

test('an agent that never reads holds the others up for a second', () => {
  const { other } = blocked();
  vi.advanceTimersByTime(999);
  expect(other.types()).toEqual([]);
  vi.advanceTimersByTime(1);
  expect(other.types()).toEqual(['network', 'cancel']);
});

test('a connection that is closed still gets its last messages', () => {
  const { other } = blocked();
  other.peer.send({ type: 'refused', code: 'removed', message: '', final: true });
  other.peer.close();
  expect(other.types()).toEqual(['cancel', 'refused']);
});

test('a fragment waits for the one before, and heartbeats for the last, but not for more than a second', () => {
  const { slow } = blocked();
  slow.peer.send({ type: 'cancel', stream: 1 });
  slow.peer.send({ type: 'heartbeat' });
  slow.unsent.shift()();
  expect(slow.sizes).toEqual([FRAGMENT_BYTES, FRAGMENT_BYTES]);
  vi.advanceTimersByTime(1000);
  slow.drain();
  expect(slow.types()).toEqual(['network', 'heartbeat', 'cancel']);
});

test('last messages come after the rest of a message that is on its way', () => {
  const { slow } = blocked();
  slow.peer.send({ type: 'refused', code: 'removed', message: '', final: true });
  slow.peer.close();
  slow.drain();
  expect(slow.types()).toEqual(['network', 'refused']);
});
