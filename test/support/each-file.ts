// Unit test files share processes, since loading the source anew for each would take longer than most of them do.
import { readFileSync } from 'node:fs';
import { afterAll, expect, vi } from 'vitest';

/** A mock only reaches the modules that are loaded after it, and stays in those. */
const mocksModules = readFileSync(expect.getState().testPath, 'utf8').includes('vi.mock(');
if (mocksModules) vi.resetModules();

afterAll(() => {
  vi.useRealTimers().restoreAllMocks().unstubAllEnvs().unstubAllGlobals();
  if (mocksModules) vi.resetModules();
});
