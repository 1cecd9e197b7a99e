// `npm run test:vm [-- ARGUMENTS OF vitest]`
import { join } from 'node:path';
import { ROOT } from '../checkout.ts';
import { removeOrphanedTestLabs } from '../lab/orphans.ts';
import { install, isRoot, VM_PROGRAMS } from '../packages.ts';
import { attach, main } from '../process.ts';

await main(async () => {
  if (process.platform !== 'linux' || process.arch !== 'x64' || !isRoot())
    throw new Error('the tests on VMs need root on x86-64 Linux');
  await install(VM_PROGRAMS);
  const vitest = [join(ROOT, 'node_modules/vitest/vitest.mjs'), 'run', '--config', 'test/vm/vitest.config.ts'];
  // On Ctrl-C vitest exits without its teardown.
  return attach([process.execPath, ...vitest, ...process.argv.slice(2)]).finally(removeOrphanedTestLabs);
});
