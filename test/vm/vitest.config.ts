import { defineConfig } from 'vitest/config';
import { VM_TIMEOUT_MS } from '../../scripts/vm/vm.ts';

export default defineConfig({
  test: {
    include: ['test/vm/*.vm.ts'],
    globalSetup: 'test/vm/global-setup.ts',
    // An emulated machine takes a whole core.
    fileParallelism: false,
    reporters: 'verbose',
    testTimeout: VM_TIMEOUT_MS,
    hookTimeout: VM_TIMEOUT_MS,
  },
});
