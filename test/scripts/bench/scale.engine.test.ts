import { expect, test } from 'vitest';
import { sample } from '../../../scripts/bench/scale/probes.ts';
import { output, run } from '../../../scripts/process.ts';

// It needs no engine, but it does need the build.

const BENCH = [process.execPath, 'dist/scripts/bench/scale/main.js'] as const;

test('the benchmark takes a small cluster through a deploy and a restart', async () => {
  const printed = await output([...BENCH, '--rows', 'network', '--network-nodes', '5']);
  expect(printed).toContain('SIMULATED');
  expect(printed).toMatch(/100 tasks stored and received .* a second/);
  expect(printed).toMatch(/told of the network meanwhile +[\d.]+ KiB/);
  expect(printed).toMatch(/restart, .* 0 tasks moved/);
  expect(printed).not.toMatch(/NaN|∞/);
});

test('it refuses rows that it does not have', async () => {
  const { code, stderr } = await run([...BENCH, '--rows', 'speed']);
  expect([code, stderr]).toEqual([1, expect.stringContaining('and not "speed"')]);
});

test('every question that falls due in a stall is timed, from when it was due', async () => {
  const over = new AbortController();
  const ask = async (index) => {
    if (index === 0) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 200);
    if (index === 99) over.abort();
  };
  const { count, p99Ms } = await sample({ everyMs: 1, ask }, over.signal);
  expect(count).toBe(100);
  expect(p99Ms).toBeGreaterThan(150);
});
