import { join } from 'node:path';
import { expect, test } from 'vitest';
import { ROOT } from '../../../scripts/checkout.ts';
import { Lab } from '../../../scripts/lab/lab.ts';
import { run } from '../../../scripts/process.ts';

/** Longer than the run's own deadline for a check, so that a failure is told in its words. */
const TIMEOUT_MS = 400_000;

const chaos = (...flags) =>
  run([process.execPath, join(ROOT, 'dist/scripts/chaos/main.js'), ...flags], { timeoutMs: TIMEOUT_MS });

test('a short storm on etcd ends clean, and leaves no lab', { timeout: TIMEOUT_MS }, async () => {
  const { code, stdout, stderr } = await chaos('--seed', '1', '--minutes', '0.3');
  expect(code, stdout + stderr).toBe(0);
  expect(stdout).toMatch(/faults: .*manager[\s\S]*ended clean/);
  expect(Lab.names()).not.toContain(/The lab is (\S+)\./.exec(stdout)[1]);
});

test.each(['lmdb', 'etcd'])('kills of a manager in mid-write lose nothing on %s', async (store) => {
  const { code, stdout, stderr } = await chaos('--seed', '1', '--kills', '3', '--store', store);
  expect(code, stdout + stderr).toBe(0);
  expect(stdout).toContain('3  kills with changes in flight');
});
