import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { build } from 'esbuild';
import { expect, test } from 'vitest';
import { ROOT } from '../../scripts/checkout.ts';

// --help and each Tab load every command's file, and `ls` is judged by how soon it answers.

const MAX_MODULES_OF_LS = 40;

const commands = readdirSync(join(ROOT, 'cli/commands')).map((name) => `cli/commands/${name}`);
const { metafile } = await build({
  absWorkingDir: ROOT,
  entryPoints: ['cli/main.ts'],
  bundle: true,
  format: 'esm',
  platform: 'node',
  packages: 'external',
  metafile: true,
  write: false,
});

/** All that these files load before they run. */
function loadedBy(...files) {
  const loaded = new Set(files);
  for (const file of loaded) {
    for (const { path, kind } of metafile.inputs[file]?.imports ?? []) if (kind !== 'dynamic-import') loaded.add(path);
  }
  return [...loaded].filter((name) => !name.startsWith('node:'));
}

test('no command loads a package but commander, the manager, the agent or the Compose reader before it runs', () => {
  const loaded = loadedBy('cli/main.ts', ...commands);
  expect(loaded.filter((name) => !/^(shared\/|cli\/(?!compose\/))/.test(name))).toEqual([
    'commander',
    'cli/compose/read/default-names.ts',
  ]);
});

test('ls loads few modules', () => {
  expect(loadedBy('cli/main.ts', 'cli/commands/status.ts').length).toBeLessThanOrEqual(MAX_MODULES_OF_LS);
});
