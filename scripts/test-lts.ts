// `npm run test:lts [-- ARGUMENTS OF vitest]`: the unit tests on Node's current long-term release.
import { delimiter, dirname, join } from 'node:path';
import { ROOT } from './checkout.ts';
import { condaProgram } from './conda.ts';
import { attach, main, output } from './process.ts';

const LTS_MAJOR = 26;

await main(async () => {
  const node = await condaProgram('node', `nodejs=${LTS_MAJOR}`);
  console.error(`The unit tests on Node ${await output([node, '--version'])}`);
  // The tests start `berth` through its shebang too.
  const env = { ...process.env, PATH: `${dirname(node)}${delimiter}${process.env.PATH}`, TEST_LTS: '1' };
  const vitest = join(ROOT, 'node_modules/vitest/vitest.mjs');
  return attach([node, vitest, 'run', '--project', 'unit', ...process.argv.slice(2)], env);
});
