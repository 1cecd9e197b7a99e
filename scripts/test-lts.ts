// `npm run test:lts [-- ARGUMENTS OF vitest]`: the unit tests on Node's current long-term release.
import { delimiter, dirname, join } from 'node:path';
import { ROOT } from './checkout.ts';
import { condaProgram } from './conda.ts';
import { attach, main, output } from './process.ts';

const LTS_MAJOR = 26;
/** It is slow, and uses nothing of Node but the language. */
const SIMULATOR = 'test/sim/**';

await main(async () => {
  const node = await condaProgram('node', `nodejs=${LTS_MAJOR}`);
  console.error(`The unit tests on Node ${await output([node, '--version'])}`);
  // The tests start `berth` through its shebang too.
  const env = { ...process.env, PATH: `${dirname(node)}${delimiter}${process.env.PATH}` };
  const vitest = join(ROOT, 'node_modules/vitest/vitest.mjs');
  return attach([node, vitest, 'run', '--project', 'unit', '--exclude', SIMULATOR, ...process.argv.slice(2)], env);
});
