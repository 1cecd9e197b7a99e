import { defineConfig } from 'vitest/config';

const ON_ENGINES = ['test/**/*.engine.test.ts', 'test/e2e/**/*.test.ts'];

export default defineConfig({
  test: {
    projects: [
      {
        test: {
          name: 'unit',
          include: ['test/**/*.test.ts'],
          exclude: ON_ENGINES,
          testTimeout: 30_000,
          env: { BERTH_IMAGE_LOOKUP: 'off' },
        },
      },
      {
        test: {
          name: 'engines',
          include: ON_ENGINES,
          globalSetup: 'test/support/global-setup.ts',
          // The files share one lab, and they cut its hosts off and stop its engines.
          fileParallelism: false,
          sequence: { groupOrder: 1 },
          testTimeout: 120_000,
          hookTimeout: 120_000,
        },
      },
    ],
  },
});
