import { Lab } from '../../scripts/lab/lab.ts';
import { removeOrphanedTestLabs, TEST_LAB } from '../../scripts/lab/orphans.ts';

export default async function setup(project) {
  await removeOrphanedTestLabs();
  const lab = await Lab.up(`${TEST_LAB}-vm`, 1);
  project.provide('labs', [lab.name]);
  return () => lab.down();
}
