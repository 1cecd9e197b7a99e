import { mkdirSync, rmSync, utimesSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { hostDisk } from '../../../../agent/hooks/volumes/disk.ts';
import { systemClock } from '../../../../shared/util/clock.ts';
import { tempDir } from '../../../manager/running.ts';

const disk = hostDisk(systemClock);

function tree(files = 2) {
  const root = tempDir();
  mkdirSync(join(root, 'base'));
  writeFileSync(join(root, '.version'), '1');
  writeFileSync(Buffer.from(`${root}/caf\xe9`, 'latin1'), 'not UTF-8');
  for (let index = 0; index < files; index++) writeFileSync(join(root, 'base', `table-${index}`), 'rows');
  return root;
}

test.each([
  ['all but a dotfile is deleted', (root) => rmSync(join(root, 'base'), { recursive: true })],
  ['one file is deleted', (root) => rmSync(join(root, 'base/table-0'))],
  ['a file is written again with the same size', (root) => utimesSync(join(root, 'base/table-0'), 5, 5)],
])("a tree's sample changes when %s, in a tree too large to list too", async (_what, change) => {
  for (const root of [tree(), tree(2100)]) {
    const before = await disk.sample(root);
    expect(await disk.sample(root)).toBe(before);
    change(root);
    expect([before, undefined]).not.toContain(await disk.sample(root));
  }
});

test("a sample leaves out Berth's own folders, and can be of a single file", async () => {
  const root = tree();
  const file = join(root, '.version');
  const before = [await disk.sample(root), await disk.sample(file)];
  mkdirSync(join(root, '.berth-staging-1'));
  expect([await disk.sample(root), await disk.sample(file)]).toEqual(before);
  writeFileSync(file, '22');
  expect([before[1], undefined]).not.toContain(await disk.sample(file));
});
