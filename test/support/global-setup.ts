import { buildImage } from '../../scripts/lab/images/build.ts';
import { IMAGE_NAMES } from '../../scripts/lab/images/recipes.ts';
import { Lab } from '../../scripts/lab/lab.ts';
import { removeOrphanedTestLabs, TEST_LAB } from '../../scripts/lab/orphans.ts';

/** The tests mostly wait, and three at a time are what keeps two cores busy. */
export const LAB_COUNT = Number(process.env.TEST_LABS ?? 3);

export default async function setup(project) {
  if (process.getuid?.() !== 0) throw new Error('the tests on real engines need root; `--project unit` runs the rest');
  await removeOrphanedTestLabs();
  // Once on a machine, and here so that no test's time limit covers it.
  for (const name of IMAGE_NAMES) await buildImage(name);
  const labs = [];
  for (let worker = 1; worker <= LAB_COUNT; worker++) labs.push(await Lab.up(`${TEST_LAB}-${worker}`));
  project.provide(
    'labs',
    labs.map((lab) => lab.name),
  );
  return async () => {
    for (const lab of labs) await lab.down();
  };
}
