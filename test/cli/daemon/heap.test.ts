import { execFileSync } from 'node:child_process';
import { buildSync } from 'esbuild';
import { expect, test } from 'vitest';
import type { Role } from '../../../cli/daemon/heap.ts';

// V8's flags hold for a whole process, so this has one of its own.
const TRIAL = `
  import { cachedDataVersionTag, getHeapSpaceStatistics } from 'node:v8';
  function newSpaceAfterWork() {
    const recent = [];
    for (let index = 0; index < 400_000; index++) recent[index % 50_000] = { index, list: [index] };
    return getHeapSpaceStatistics().find((space) => space.space_name === 'new_space').space_size / 1024 ** 2;
  }
  setHeapFlags(process.argv[1]);
  const flags = cachedDataVersionTag();
  const newSpaceMiB = newSpaceAfterWork();
  globalThis.state = Array.from({ length: 80 }, () => new Array(128 * 1024).fill(0.5));
  process.on('exit', () => console.log(JSON.stringify({ newSpaceMiB, isSame: flags === cachedDataVersionTag() })));`;

function trialOf(role: Role): { newSpaceMiB: number; isSame: boolean } {
  const built = buildSync({
    entryPoints: ['cli/daemon/heap.ts'],
    bundle: true,
    platform: 'node',
    format: 'esm',
    write: false,
  });
  const code = built.outputFiles[0].text;
  const printed = execFileSync(process.execPath, ['--no-warnings', '--input-type=module', '-e', code + TRIAL, role], {
    timeout: 30_000,
  });
  return JSON.parse(printed.toString());
}

test('in "berth up", the space for new objects stays small under work, and no flag changes when the heap grows', () => {
  const { newSpaceMiB, isSame } = trialOf('up');
  expect(newSpaceMiB).toBeLessThanOrEqual(4);
  expect(isSame).toBe(true);
}, 60_000);

test('in "berth manager", the space for new objects grows under work, and no flag changes', () => {
  const { newSpaceMiB, isSame } = trialOf('manager');
  expect(newSpaceMiB).toBeGreaterThan(4);
  expect(isSame).toBe(true);
}, 60_000);
