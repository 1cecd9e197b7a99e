// Packages of later versions, as `npm pack` makes them, and installed programs.
import { execFileSync } from 'node:child_process';
import { cpSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { inc } from 'semver';
import { ROOT } from '../../scripts/checkout.ts';
import { copyFiles } from '../../shared/program/archive.ts';
import { MAIN_FILE, programFiles } from '../../shared/program/files.ts';
import { VERSION } from '../../shared/util/version.ts';

export const NEXT = inc(VERSION, 'minor');

function packed(manifest, fill) {
  const folder = mkdtempSync(join(tmpdir(), 'berth-package-'));
  const root = join(folder, 'package');
  mkdirSync(join(root, 'dist/cli'), { recursive: true });
  const own = JSON.parse(readFileSync(join(ROOT, 'package.json'), 'utf8'));
  writeFileSync(join(root, 'package.json'), JSON.stringify({ ...own, bundleDependencies: undefined, ...manifest }));
  fill(root);
  const bytes = execFileSync('tar', ['-c', '-I', 'gzip -1', '-C', folder, 'package'], { maxBuffer: 2 ** 26 });
  rmSync(folder, { recursive: true });
  return bytes;
}

/** A package whose program is only `main`. With no `main`, it was not built. */
export function smallPackage(manifest = {}, main: string | null = '') {
  return packed(
    { dependencies: {}, ...manifest },
    (root) => main === null || writeFileSync(join(root, MAIN_FILE), main, { mode: 0o755 }),
  );
}

/** Writes this build as another version, and gives the file. `prelude` is code that runs before each of its commands. */
export function writePackage(folder, { version = NEXT, prelude = '', ...manifest } = {}) {
  const file = join(mkdtempSync(join(folder, 'package-')), `berth-orchestrator-${version}.tgz`);
  const bytes = packed({ version, ...manifest }, (root) => {
    cpSync(join(ROOT, 'dist'), join(root, 'dist'), { recursive: true, filter: (path) => !path.endsWith('.map') });
    const main = join(root, MAIN_FILE);
    writeFileSync(
      main,
      readFileSync(main, 'utf8').replace('\n', () => `\n${prelude}\n`),
    );
  });
  writeFileSync(file, bytes);
  return file;
}

/** Puts this build in a folder of its own, as `npm install --global` would. */
export async function installProgram(root) {
  await copyFiles(ROOT, await programFiles(ROOT), root);
  return root;
}
