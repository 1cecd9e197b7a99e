import { execFileSync } from 'node:child_process';
import { buildSync } from 'esbuild';
import { expect, test } from 'vitest';

// V8's flags hold for a whole process, so this has one of its own.
const TRIAL = `
  import { getHeapSpaceStatistics } from 'node:v8';
  import { mock } from 'node:test';
  function newSpaceAfterWork() {
    const recent = [];
    for (let index = 0; index < 400_000; index++) recent[index % 50_000] = { index, list: [index] };
    return getHeapSpaceStatistics().find((space) => space.space_name === 'new_space').space_size / 1024 ** 2;
  }
  mock.timers.enable({ apis: ['setTimeout'] });
  spareMemory('manager');
  const small = newSpaceAfterWork();
  globalThis.state = Array.from({ length: 80 }, () => new Array(128 * 1024).fill(0.5));
  mock.timers.tick(1100);
  console.log(JSON.stringify({ small, large: newSpaceAfterWork() }));`;

test('the space for new objects stays small under work, and grows once the heap is large', () => {
  const built = buildSync({
    entryPoints: ['cli/daemon/heap.ts'],
    bundle: true,
    platform: 'node',
    format: 'esm',
    write: false,
  });
  const code = built.outputFiles[0].text;
  const printed = execFileSync(process.execPath, ['--no-warnings', '--input-type=module', '-e', code + TRIAL]);
  const { small, large } = JSON.parse(printed.toString());
  expect(small).toBeLessThanOrEqual(4);
  expect(large).toBeGreaterThanOrEqual(8);
}, 60_000);
