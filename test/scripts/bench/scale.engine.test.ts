import { spawn } from 'node:child_process';
import { mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { sample } from '../../../scripts/bench/scale/probes.ts';
import { output, run, terminate, waitFor } from '../../../scripts/process.ts';

// It needs no engine, but it does need the build.

const BENCH = [process.execPath, 'dist/scripts/bench/scale/main.js'] as const;

function newFolder() {
  const folder = mkdtempSync(join(tmpdir(), 'berth-bench-'));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  return folder;
}

test('the benchmark takes a small cluster through a deploy and a restart', async () => {
  const folder = newFolder();
  const flags = ['--rows', 'network', '--network-nodes', '5', '--profile', 'here'];
  const printed = await output([...BENCH, ...flags], { env: { ...process.env, INIT_CWD: folder } });
  expect(readdirSync(join(folder, 'here')).sort()).toEqual(
    ['agents', 'manager', 'next-manager'].map((name) => `network-5-${name}.cpuprofile`),
  );
  expect(printed).toContain('SIMULATED');
  expect(printed).toMatch(/100 tasks stored and received .* a second/);
  expect(printed).toMatch(/told of the network meanwhile +[\d.]+ KiB/);
  expect(printed).toMatch(/restart, .* 0 tasks moved/);
  expect(printed).not.toMatch(/NaN|∞/);
});

test('interrupted, it leaves no folder', async () => {
  const folder = newFolder();
  const child = spawn(BENCH[0], [BENCH[1], '--rows', 'cluster', '--nodes', '5'], {
    env: { ...process.env, TMPDIR: folder },
  });
  const sites = () => readdirSync(folder).filter((name) => name.startsWith('berth-scale-'));
  await waitFor('the store', () =>
    sites().some((site) => String(readdirSync(join(folder, site), { recursive: true })).includes('.mdb')),
  );
  await terminate(child, 'SIGINT');
  expect(sites()).toEqual([]);
});

test.each([
  ['--rows speed', 'not "speed"'],
  ['--nodes 300', 'the rows "growth" need 3000 nodes'],
])('it refuses %s', async (flags, words) => {
  const { code, stderr } = await run([...BENCH, ...flags.split(' ')]);
  expect([code, stderr]).toEqual([2, expect.stringContaining(words)]);
});

test('the benchmark beside the peers writes over no results', async () => {
  const file = join(newFolder(), 'kept.json');
  writeFileSync(file, 'kept');
  const { code, stderr } = await run([process.execPath, 'dist/scripts/bench/peers/main.js', '--out', file]);
  expect([code, stderr, readFileSync(file, 'utf8')]).toEqual([1, expect.stringContaining('is there already'), 'kept']);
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
