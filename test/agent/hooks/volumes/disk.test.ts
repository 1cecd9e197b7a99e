import { mkdirSync, rmSync, statSync, utimesSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { hostDisk } from '../../../../agent/hooks/volumes/disk.ts';
import { systemClock } from '../../../../shared/util/clock.ts';
import { tempDir } from '../../../manager/running.ts';

const summarize = (path, signal = new AbortController().signal) => hostDisk(systemClock).summarize(path, signal);
const digestOf = async (path) => (await summarize(path)).digest;

function tree(files = 2) {
  const root = tempDir();
  mkdirSync(join(root, 'base'));
  writeFileSync(join(root, '.version'), '1');
  writeFileSync(Buffer.from(`${root}/caf\xe9`, 'latin1'), 'not UTF-8');
  writeFileSync(join(root, 'base', 'table-zero'), 'sorts last');
  for (let index = 0; index < files; index++) writeFileSync(join(root, 'base', `table-${index}`), 'rows');
  return root;
}

test.each([
  ['all but a dotfile is deleted', (root) => rmSync(join(root, 'base'), { recursive: true })],
  ['one file is deleted', (root) => rmSync(join(root, 'base/table-zero'))],
  ['a file is written again with the same size', (root) => utimesSync(join(root, 'base/table-zero'), 5, 5)],
])("a tree's digest changes when %s, in a tree too large to list too", async (_what, change) => {
  for (const root of [tree(), tree(2100)]) {
    const before = await digestOf(root);
    expect(await digestOf(root)).toBe(before);
    change(root);
    expect(await digestOf(root)).not.toBe(before);
  }
});

test("a digest leaves out Berth's own folders, and can be of a single file", async () => {
  const root = tree();
  const file = join(root, '.version');
  const before = [await digestOf(root), await digestOf(file)];
  mkdirSync(join(root, '.berth-staging-1'));
  expect([await digestOf(root), await digestOf(file)]).toEqual(before);
  writeFileSync(file, '22');
  expect(await digestOf(file)).not.toBe(before[1]);
});

test('a summary has the time of a deletion deep in the tree, and stops when it is told to', async () => {
  const root = tree();
  rmSync(join(root, 'base/table-zero'));
  expect((await summarize(root)).changedAtMs).toBe(statSync(join(root, 'base')).ctimeMs);
  await expect(summarize(root, AbortSignal.abort())).rejects.toThrow();
});
