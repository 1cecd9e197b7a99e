import { existsSync } from 'node:fs';
import { Lab } from './lab.ts';

/** The name of this process's test lab. A test's further labs add a suffix to it. */
export const TEST_LAB = `test-${process.pid}`;

/** Takes down the labs of test runs that were interrupted before they could. */
export async function removeOrphanedTestLabs(): Promise<void> {
  for (const name of Lab.names()) {
    const owner = /^test-(\d+)(-|$)/.exec(name)?.[1];
    if (owner && !existsSync(`/proc/${owner}`)) await new Lab(name).down();
  }
}
