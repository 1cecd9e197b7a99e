import { cpSync, existsSync, mkdirSync, writeFileSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { ROOT } from '../../scripts/checkout.ts';
import { output } from '../../scripts/process.ts';

const BUILD_TOOLS = ['cc', 'c++', 'gcc', 'g++', 'clang', 'clang++', 'make', 'python', 'python3'];
const INSTALL_TIMEOUT_MS = 600_000;

/** A folder for the head of PATH, in which every compiler and Python fails. `sudo` just runs its command, as for root. */
export function writeStandIns(dir) {
  mkdirSync(dir);
  for (const tool of BUILD_TOOLS) writeFileSync(join(dir, tool), '#!/bin/sh\nexit 127\n', { mode: 0o755 });
  writeFileSync(join(dir, 'sudo'), '#!/bin/sh\nexec "$@"\n', { mode: 0o755 });
  return dir;
}

/** What a clone would hold if all that is in the working tree were committed. */
export async function copyTree(dir) {
  const listed = await output(['git', 'ls-files', '-z', '--cached', '--others', '--exclude-standard'], { cwd: ROOT });
  for (const file of listed.split('\0'))
    if (file && existsSync(join(ROOT, file))) cpSync(join(ROOT, file), join(dir, file));
  return dir;
}

/** Without what `npm test` hands down, which would steer another npm. */
function userEnv(standIns) {
  const own = Object.entries(process.env).filter(([name]) => !/^npm_(?!config_(registry|cache|cafile)$)/.test(name));
  return { ...Object.fromEntries(own), PATH: standIns + delimiter + process.env.PATH };
}

/** `npm install -g` from a git URL. It also fills npm's cache with all that building and installing take. */
export async function installFromGit(tree, prefix, standIns) {
  const git = (...args) =>
    output(['git', '-c', 'user.name=test', '-c', 'user.email=test@berth.invalid', ...args], { cwd: tree });
  await git('init', '--quiet');
  await git('add', '--all');
  await git('commit', '--quiet', '--no-gpg-sign', '--message=Everything');
  // Strict, because an install goes by the ranges and not by the lock file, and may find a release that needs a later Node.
  const flags = ['--global', `--prefix=${prefix}`, '--prefer-offline', '--engine-strict', '--no-audit'];
  await output(['npm', 'install', ...flags, `git+file://${tree}`], {
    env: userEnv(standIns),
    timeoutMs: INSTALL_TIMEOUT_MS,
  });
}

/** The settings with which an npm that has no route out finds that cache. */
export async function offlineNpm() {
  const setting = (name) => output(['npm', 'config', 'get', name]);
  const [cache, registry] = await Promise.all([setting('cache'), setting('registry')]);
  mkdirSync(cache, { recursive: true });
  return { npm_config_cache: cache, npm_config_registry: registry, npm_config_offline: 'true' };
}
