import {
  chmodSync,
  lstatSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  readlinkSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import { pack } from 'tar-stream';
import { expect, test } from 'vitest';
import { moveInto, packPath, unpack } from '../../../cli/client/archives.ts';
import { tempDir } from '../../manager/running.ts';

test('files, modes and links come through, and a folder is merged with one that is there', async () => {
  const [source, staging, target] = [tempDir(), tempDir(), tempDir()];
  mkdirSync(join(source, 'sub'));
  writeFileSync(join(source, 'sub/é x'), 'text');
  chmodSync(join(source, 'sub/é x'), 0o4750);
  symlinkSync('/etc/hostname', join(source, 'link'));
  mkdirSync(join(target, 'sub'));
  writeFileSync(join(target, 'sub/mine'), '');
  await unpack(packPath(source, 'top', {}), staging, {});
  await moveInto(join(staging, 'top'), target);
  expect(readdirSync(join(target, 'sub')).sort()).toEqual(['mine', 'é x']);
  expect(readFileSync(join(target, 'sub/é x'), 'utf8')).toBe('text');
  expect(lstatSync(join(target, 'sub/é x')).mode & 0o7777).toBe(0o750);
  expect(readlinkSync(join(target, 'link'))).toBe('/etc/hostname');
});

test.each([
  ['by its name', [{ name: '../out' }]],
  ['as the folder above', [{ name: '..', type: 'directory' }, { name: '../out' }]],
  ['through a link', [{ name: 'up', type: 'symlink', linkname: '..' }, { name: 'up/out' }]],
  ['onto a link', [{ name: 'up', type: 'symlink', linkname: '../out' }, { name: 'up' }]],
])('no entry leaves the folder %s', async (_how, headers) => {
  const outer = tempDir();
  mkdirSync(join(outer, 'inner'));
  const archive = pack();
  for (const header of headers) archive.entry(header, '');
  archive.finalize();
  await expect(unpack(archive, join(outer, 'inner'), {})).rejects.toThrow(/stray entry|EEXIST/);
  expect(readdirSync(outer)).toEqual(['inner']);
});
