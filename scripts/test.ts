// `npm test [-- ARGUMENTS OF vitest]`
import { join } from 'node:path';
import { ROOT } from './checkout.ts';
import { removeOrphanedTestLabs } from './lab/orphans.ts';
import { install, isRoot, TEST_PROGRAMS } from './packages.ts';
import { attach, type Command, main, output } from './process.ts';

const VITEST: Command = [process.execPath, join(ROOT, 'node_modules/vitest/vitest.mjs')];
const RULE = '!'.repeat(100);

await main(async () => {
  const args = process.argv.slice(2);
  if (process.platform === 'linux' && isRoot()) {
    await install(TEST_PROGRAMS);
    // On Ctrl-C vitest exits without its teardown.
    return attach([...VITEST, 'run', ...args]).finally(removeOrphanedTestLabs);
  }
  if (process.env.CI) throw new Error('the tests on real engines need root on Linux, and CI may not leave them out');

  const leftOut = await output([...VITEST, 'list', '--project', 'engines', '--filesOnly']);
  const code = await attach([...VITEST, 'run', '--project', 'unit', ...args]);
  console.error(`${RULE}
NOT RUN: the tests on real Docker engines, which need root on Linux.

${leftOut}

To run everything: sudo env "PATH=$PATH" npm test
${RULE}`);
  return code;
});
