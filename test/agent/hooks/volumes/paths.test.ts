import { execFileSync } from 'node:child_process';
import { mkdirSync, readFileSync, realpathSync, rmdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { PathProber } from '../../../../agent/hooks/volumes/paths.ts';
import { systemClock } from '../../../../shared/util/clock.ts';
import { tempDir } from '../../../manager/running.ts';

const kindsAt = async (prober, paths) => (await prober.probe(paths)).map((found) => found?.kind ?? null);

test('folders, other files and missing paths are told apart, whatever their names', async () => {
  const dir = tempDir();
  const odd = 'a b\n$(false) "*';
  mkdirSync(join(dir, odd));
  for (const folder of ['bare/below', 'bare/lost+found', 'deep/er']) mkdirSync(join(dir, folder), { recursive: true });
  for (const file of [`${odd}/.hidden`, 'bare/lost+found/1', 'deep/er/file']) writeFileSync(join(dir, file), '');
  writeFileSync(join(dir, 'file'), '');
  execFileSync('mkfifo', [join(dir, 'pipe')]);
  symlinkSync(odd, join(dir, 'link'));
  symlinkSync('nowhere', join(dir, 'dangling'));
  symlinkSync('loop', join(dir, 'loop'));
  const expected = {
    [odd]: 'directory',
    bare: 'empty',
    deep: 'directory',
    file: 'file',
    pipe: 'special',
    link: 'directory',
    dangling: 'missing',
    'no\nsuch': 'missing',
    'file/below': 'missing',
    loop: null,
    'nul\0': null,
  };
  const paths = Object.keys(expected).map((name) => join(dir, name));
  expect(await kindsAt(new PathProber(systemClock), paths)).toEqual(Object.values(expected));
});

test('a path that hangs is given up on and then skipped, and those after it are still answered', async () => {
  const dir = tempDir();
  // A missing path is looked at with ls. This one never answers, as on a dead mount.
  execFileSync('mkfifo', [join(dir, 'never')]);
  writeFileSync(join(dir, 'ls'), `#!/bin/sh\necho >>${dir}/calls; exec cat ${dir}/never\n`, { mode: 0o755 });
  vi.stubEnv('PATH', `${dir}:${process.env.PATH}`);
  onTestFinished(() => {
    vi.unstubAllEnvs();
    writeFileSync(join(dir, 'never'), '');
  });
  const prober = new PathProber(systemClock);
  const paths = [dir, join(dir, 'dead'), join(dir, 'ls')];
  expect(await kindsAt(prober, paths)).toEqual(['directory', null, 'file']);
  expect(await kindsAt(prober, paths)).toEqual(['directory', null, 'file']);
  expect(readFileSync(join(dir, 'calls'), 'utf8')).toBe('\n');
});

test('links are followed as far as the path exists, and a folder that is made anew has another inode', async () => {
  const dir = realpathSync(tempDir());
  mkdirSync(join(dir, 'real'));
  symlinkSync('real', join(dir, 'link'));
  const prober = new PathProber(systemClock);
  const probe = () => prober.probe([join(dir, 'link'), join(dir, 'link/no/such'), '/'], { withInode: true });
  const before = await probe();
  expect(before.map(({ realPath }) => realPath)).toEqual([join(dir, 'real'), join(dir, 'real/no/such'), '/']);
  expect((await probe())[0].inode).toBe(before[0].inode);
  rmdirSync(join(dir, 'real'));
  mkdirSync(join(dir, 'real'));
  expect((await probe())[0].inode).not.toBe(before[0].inode);
});
