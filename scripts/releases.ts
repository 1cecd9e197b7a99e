import { execFileSync } from 'node:child_process';
import { existsSync, mkdirSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { ROOT } from './checkout.ts';

const git = (...args: string[]): Buffer => execFileSync('git', args, { cwd: ROOT, maxBuffer: 2 ** 28 });

/** The commit just before package.json left that version. */
function lastCommitOf(version: string): string {
  const bumps = git('log', '--format=%H', '--first-parent', '-G"version":', '--', 'package.json')
    .toString()
    .trim()
    .split('\n');
  const versionAt = (commit: string): string => JSON.parse(String(git('show', `${commit}:package.json`))).version;
  const next = bumps[bumps.findIndex((commit) => versionAt(commit) === version) - 1];
  if (!next) throw new Error(`git's history has no release ${version}; a shallow clone needs "git fetch --unshallow"`);
  return `${next}~1`;
}

/** Builds an earlier release from git's history, with today's packages, and gives its folder, which is in `parent`. */
export function buildReleaseIn(parent: string, version: string): string {
  const dir = join(parent, `release-${version}`);
  if (existsSync(dir)) return dir;
  mkdirSync(dir);
  execFileSync('tar', ['-x', '-C', dir], { input: git('archive', lastCommitOf(version)) });
  symlinkSync(join(ROOT, 'node_modules'), join(dir, 'node_modules'));
  execFileSync('npm', ['run', 'build'], { cwd: dir });
  return dir;
}
