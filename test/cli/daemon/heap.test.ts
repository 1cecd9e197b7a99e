import { execFileSync } from 'node:child_process';
import { buildSync } from 'esbuild';
import { expect, test } from 'vitest';

// V8's flags hold for a whole process, so this has one of its own.
const TRIAL = `
  import { cachedDataVersionTag, getHeapSpaceStatistics } from 'node:v8';
  function newSpaceAfterWork() {
    const recent = [];
    for (let index = 0; index < 400_000; index++) recent[index % 50_000] = { index, list: [index] };
    return getHeapSpaceStatistics().find((space) => space.space_name === 'new_space').space_size / 1024 ** 2;
  }
  favourMemoryOverSpeed('manager');
  const flags = cachedDataVersionTag();
  const small = newSpaceAfterWork();
  globalThis.state = Array.from({ length: 80 }, () => new Array(128 * 1024).fill(0.5));
  process.on('exit', () => console.log(JSON.stringify({ small, isSame: flags === cachedDataVersionTag() })));`;

test('the space for new objects stays small under work, and no flag changes when the heap grows', () => {
  const built = buildSync({
    entryPoints: ['cli/daemon/heap.ts'],
    bundle: true,
    platform: 'node',
    format: 'esm',
    write: false,
  });
  const code = built.outputFiles[0].text;
  const printed = execFileSync(process.execPath, ['--no-warnings', '--input-type=module', '-e', code + TRIAL], {
    timeout: 30_000,
  });
  const { small, isSame } = JSON.parse(printed.toString());
  expect(small).toBeLessThanOrEqual(4);
  expect(isSame).toBe(true);
}, 60_000);
