import { execFileSync } from 'node:child_process';
import { mkdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { PathLooker } from '../../../agent/volumes/paths.ts';
import { systemClock } from '../../../shared/clock.ts';
import { tempDir } from '../../manager/running.ts';

test('folders, other files and missing paths are told apart, whatever their names', async () => {
  const dir = tempDir();
  const odd = 'a b\n$(false) "*';
  mkdirSync(join(dir, odd));
  writeFileSync(join(dir, 'file'), '');
  execFileSync('mkfifo', [join(dir, 'pipe')]);
  symlinkSync(odd, join(dir, 'link'));
  symlinkSync('nowhere', join(dir, 'dangling'));
  symlinkSync('loop', join(dir, 'loop'));
  const expected = {
    [odd]: 'directory',
    file: 'other',
    pipe: 'other',
    link: 'directory',
    dangling: 'missing',
    'no\nsuch': 'missing',
    'file/below': 'missing',
    loop: null,
    'nul\0': null,
  };
  const paths = Object.keys(expected).map((name) => join(dir, name));
  expect(await new PathLooker(systemClock).look(paths)).toEqual(Object.values(expected));
});
