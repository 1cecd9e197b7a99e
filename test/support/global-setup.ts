import { Lab } from '../../scripts/lab/lab.ts';
import { removeOrphanedTestLabs, TEST_LAB } from '../../scripts/lab/orphans.ts';

export default async function setup(project) {
  if (process.getuid?.() !== 0) throw new Error('the tests on real engines need root; `--project unit` runs the rest');
  await removeOrphanedTestLabs();
  const lab = await Lab.up(TEST_LAB);
  project.provide('lab', lab.name);
  return () => lab.down();
}
