// Runs the manual's recipes that copy volumes by hand, as they are written.
import { readFileSync } from 'node:fs';
import { expect, onTestFinished, test } from 'vitest';
import { BOX_1, lab } from '../support/lab.ts';

const OLD = 'recipe_data-superseded-1';
const MANUAL = readFileSync(new URL('../../docs/data.md', import.meta.url), 'utf8');

/** Runs the recipe that has this placeholder, with a `berth` that prints its command and ends with `code`. */
async function follow(placeholder, typed, { to = 'recipe_data', code = 0 } = {}) {
  const recipe = MANUAL.split('```').find((block) => block.includes(`; from=${placeholder}\n`));
  const script = recipe.slice(3).replace(placeholder, typed).replace('shop_data', to).replaceAll('busybox', BOX_1);
  const result = await lab.run('n1', ['sh', '-c', `berth() { echo "berth $1"; return ${code}; }\n${script}`]);
  return { code: result.code, commands: (result.stdout.match(/(?<=^berth ).*/gm) ?? []).join(' ') };
}

const inVolume = (volume, script) =>
  lab.docker('n1', 'run', '--rm', '--network=none', '-v', `${volume}:/v`, BOX_1, 'sh', '-c', script);
const filesIn = (volume) => inVolume(volume, 'ls -A /v');
const volumes = async (name) => (await lab.docker('n1', 'volume', 'ls', '-q', '-f', `name=${name}`)).split('\n');

test('the recipes change nothing and start nothing after a mistake, and delete no data without one', async () => {
  onTestFinished(async () => lab.docker('n1', 'volume', 'rm', ...(await volumes('recipe_'))));
  await Promise.all([inVolume(OLD, ':>/v/old'), inVolume('recipe_source', ':>/v/live')]);
  const [rename, goBack] = ['ANONYMOUS', '$to-superseded-TIME'];
  const [refused, stopped] = [
    { code: 1, commands: '' },
    { code: 1, commands: 'stop' },
  ];

  expect(await follow(rename, 'recipe_typo')).toEqual(refused);
  expect(await follow(rename, 'recipe_source', { code: 1 })).toEqual(stopped);
  expect(await volumes('recipe_')).toEqual([OLD, 'recipe_source']);
  expect(await follow(rename, 'recipe_source')).toEqual({ code: 0, commands: 'stop deploy start' });
  expect(await follow(rename, OLD)).toEqual(stopped);

  expect(await follow(goBack, 'recipe_typo')).toEqual(refused);
  expect(await follow(goBack, '$to-superseded-1', { to: 'recipe_source' })).toEqual(refused);
  expect(await follow(goBack, '$to-superseded-1', { code: 1 })).toEqual(stopped);
  expect(await follow(goBack, 'recipe_data')).toEqual(stopped);
  const user = await lab.docker('n1', 'run', '-d', '--network=none', '-v', 'recipe_data:/v', BOX_1, 'sleep', '600');
  const whileInUse = await Promise.all([
    follow(goBack, '$to-superseded-1'),
    follow(rename, 'recipe_data', { to: 'recipe_new' }),
  ]).finally(() => lab.docker('n1', 'rm', '-f', user));
  expect(whileInUse).toEqual([stopped, stopped]);
  expect(await volumes('recipe_')).toEqual(['recipe_data', OLD, 'recipe_source']);
  expect(await filesIn('recipe_data')).toBe('live');

  expect(await follow(goBack, '$to-superseded-1')).toEqual({ code: 0, commands: 'stop start' });
  expect(await filesIn('recipe_data')).toBe('old');
  expect(await filesIn((await volumes('recipe_data-superseded-2')).sort().at(-1))).toBe('live');
});
