import { availableParallelism } from 'node:os';
import { defineConfig } from 'vitest/config';
import { LAB_COUNT } from './test/support/global-setup.ts';
import { LongestFirst } from './test/support/sequencer.ts';

const ON_ENGINES = ['test/**/*.engine.test.ts', 'test/e2e/**/*.test.ts'];
/** Only `npm run test:slow` runs these, since they don't fit in CI's time. */
const SLOW = ['test/install/{install,join,upgrade}.engine.test.ts', 'test/scripts/bench/scale.engine.test.ts'];
/** `npm run test:lts` leaves these out. They use nothing of Node but the language. */
const ON_ONE_NODE = process.env.TEST_LTS
  ? ['test/scripts/sim/**', 'test/manager/core/**', 'test/install/vagrant*.test.ts']
  : [];

export default defineConfig({
  test: {
    sequence: { sequencer: LongestFirst },
    projects: [
      {
        test: {
          name: 'unit',
          include: ['test/**/*.test.ts'],
          exclude: [...ON_ENGINES, ...ON_ONE_NODE],
          // The default leaves a core free, which is half of a small machine, and some tests mostly wait.
          maxWorkers: availableParallelism() + 1,
          isolate: false,
          setupFiles: 'test/support/each-file.ts',
          testTimeout: 60_000,
          // With extra roots, Node parses all of its own at each start.
          env: {
            BERTH_IMAGE_LOOKUP: 'off',
            BERTH_CLUSTER_NETWORK: 'off',
            BERTH_SWARM_API: 'off',
            NODE_EXTRA_CA_CERTS: '',
          },
        },
      },
      {
        test: {
          name: 'engines',
          include: process.env.TEST_SLOW ? SLOW : ON_ENGINES,
          exclude: process.env.TEST_SLOW ? [] : SLOW,
          globalSetup: 'test/support/global-setup.ts',
          // Each file has a lab to itself, since the files cut its hosts off and stop its engines.
          maxWorkers: LAB_COUNT,
          sequence: { groupOrder: 1 },
          testTimeout: 120_000,
          hookTimeout: 120_000,
          // For a manager on the machine itself. The lab's hosts have a /run of their own, and don't get this.
          env: { BERTH_SWARM_API: 'off' },
        },
      },
    ],
  },
});
