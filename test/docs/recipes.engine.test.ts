// Runs the manual's recipes that copy volumes by hand, as they are written.
import { readFileSync } from 'node:fs';
import { expect, onTestFinished, test } from 'vitest';
import { BOX_1, lab } from '../support/lab.ts';

const MANUAL = readFileSync(new URL('../../docs/data.md', import.meta.url), 'utf8');

/** Runs the recipe that has this placeholder, with a `berth` that prints its command. */
function follow(placeholder, typed) {
  const recipe = MANUAL.split('```').find(
    (block) => block.startsWith('sh\n') && block.includes(`${placeholder}:/from`),
  );
  const script = recipe.slice(3).replace(placeholder, typed).replaceAll('shop_data', 'recipe_data');
  return lab.run('n1', ['sh', '-c', `berth() { echo "$1"; }\n${script.replace('busybox', BOX_1)}`]);
}

const inVolume = (volume, script) =>
  lab.docker('n1', 'run', '--rm', '--network=none', '-v', `${volume}:/v`, BOX_1, 'sh', '-c', script);
const filesIn = (volume) => inVolume(volume, 'ls -A /v');
const volumes = async (name) => (await lab.docker('n1', 'volume', 'ls', '-q', '-f', `name=${name}`)).split('\n');

test('the recipes change nothing and start nothing after a wrong name, and delete no data after the right one', async () => {
  onTestFinished(async () => lab.docker('n1', 'volume', 'rm', ...(await volumes('recipe_'))));
  await Promise.all([inVolume('recipe_old', ':>/v/old'), inVolume('recipe_source', ':>/v/live')]);
  const refused = { code: 1, stdout: 'stop\n' };

  expect(await follow('ANONYMOUS', 'recipe_typo')).toMatchObject(refused);
  expect(await follow('ANONYMOUS', 'recipe_source')).toMatchObject({ code: 0, stdout: 'stop\ndeploy\nstart\n' });
  expect(await follow('ANONYMOUS', 'recipe_old')).toMatchObject(refused);
  expect(await follow('shop_data-superseded-TIME', 'recipe_typo')).toMatchObject(refused);
  expect(await filesIn('recipe_data')).toBe('live');

  expect(await follow('shop_data-superseded-TIME', 'recipe_old')).toMatchObject({ code: 0, stdout: 'stop\nstart\n' });
  expect(await filesIn('recipe_data')).toBe('old');
  expect(await filesIn((await volumes('recipe_data-replaced')).sort().at(-1))).toBe('live');
});
