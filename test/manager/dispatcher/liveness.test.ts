import { beforeEach, expect, onTestFinished, test, vi } from 'vitest';
import { Liveness, RECONNECT_QUEUE_NODES } from '../../../manager/dispatcher/liveness.ts';
import { systemClock } from '../../../shared/util/clock.ts';

let liveness: Liveness;
let told: string[];
let stalledMs: number;

beforeEach(() => {
  vi.useFakeTimers();
  onTestFinished(() => vi.useRealTimers());
  told = [];
  stalledMs = 0;
  const clock = { ...systemClock, monotonicMs: () => performance.now() + stalledMs };
  liveness = new Liveness(clock, 6500, {
    silent: () => told.push('silent'),
    down: () => told.push('down'),
    holding: () => told.push('holding'),
  });
});

function after(ms) {
  vi.advanceTimersByTime(ms);
  return told;
}

test('a node is silent after two and a half heartbeats, and down after the timeout', () => {
  liveness.heard('n');
  expect(after(2499)).toEqual([]);
  expect(after(4000)).toEqual(['silent']);
  expect(after(1)).toEqual(['silent', 'down']);
});

test('heartbeats slow down above 1,000 nodes, to 2 s at most, and the timeout stays', () => {
  const paces = [1, 1000, 1500, 20_000].map((nodes) => liveness.heartbeatMsFor(nodes));
  expect(paces).toEqual([1000, 1000, 1500, 2000]);
  liveness.heard('n', 2000);
  expect(after(4999)).toEqual([]);
  expect(after(1500)).toEqual(['silent']);
  expect(after(1)).toEqual(['silent', 'down']);
});

test("after a manager's start, a large cluster's nodes get longer to come back", () => {
  liveness.expect('n', undefined, 5000);
  expect(after(46_499)).toEqual([]);
  expect(after(1)).toEqual(['silent', 'down']);
});

test.each([
  [RECONNECT_QUEUE_NODES, 26_500],
  [RECONNECT_QUEUE_NODES - 1, 21_500],
])('if %i nodes come back late after a start, one that does not is down at %i ms', (count, downAtMs) => {
  const others = Array.from({ length: count }, (_, index) => `n${index}`);
  for (const id of ['late', ...others]) liveness.expect(id, undefined);
  after(20_000);
  for (const id of others) liveness.heard(id);
  for (const id of others) liveness.forget(id);
  expect(after(downAtMs - 20_001)).not.toContain('down');
  expect(after(1)).toEqual(['silent', 'down']);
});

test('a node that is heard again starts afresh', () => {
  liveness.heard('n');
  after(5000);
  expect(liveness.heard('n')).toBe(true);
  expect(after(6000)).toEqual(['silent', 'silent']);
});

test('a goodbye is good for a minute, also across a restart of the manager', () => {
  liveness.saidGoodbye('a');
  liveness.expect('b', Date.now());
  expect(after(59_999)).toEqual(['silent', 'silent']);
  expect(after(1).slice(2)).toEqual(['down', 'down']);
});

test('after a start, nodes get a grace period', () => {
  liveness.expect('n', undefined);
  expect(after(21_000)).toEqual([]);
  expect(after(500)).toEqual(['silent', 'down']);
});

test('a manager that was itself frozen blames no node', () => {
  liveness.heard('n');
  stalledMs = 30_000;
  expect(after(2600)).toEqual([]);
});

/** Lets time pass while the named nodes go on being heard. */
function downsAfter(ms, ...heard) {
  for (let passed = 0; passed < ms; passed += 500) {
    for (const nodeId of heard) liveness.heard(nodeId);
    after(500);
  }
  return told.filter((what) => what === 'down').length;
}

test('when most nodes fall silent at once, they are held for a minute', () => {
  downsAfter(1000, 'a', 'b', 'c');
  expect(downsAfter(65_000, 'c')).toBe(0);
  expect(told.filter((what) => what === 'holding')).toHaveLength(1);
  expect(downsAfter(2000, 'c')).toBe(2);
});

test('once most are back, the rest get only the usual time', () => {
  downsAfter(1000, 'a', 'b', 'c');
  downsAfter(20_000);
  expect(downsAfter(6000, 'b', 'c')).toBe(0);
  expect(downsAfter(1000, 'b', 'c')).toBe(1);
});

test('half of the nodes are not most', () => {
  downsAfter(1000, 'a', 'b', 'c', 'd');
  expect(downsAfter(7000, 'c', 'd')).toBe(2);
});
