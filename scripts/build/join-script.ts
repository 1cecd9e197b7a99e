// Makes dist/join.sh, which a manager serves to bare machines. It has to be one file, so its Node part is bundled into it.
import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { build } from 'esbuild';
import { minVersion } from 'semver';
import { manifestOf } from '../../shared/program/files.ts';
import { ROOT } from '../checkout.ts';

export async function buildJoinScript(): Promise<void> {
  const { outputFiles } = await build({
    absWorkingDir: ROOT,
    entryPoints: ['cli/install/join/download.ts'],
    bundle: true,
    format: 'esm',
    platform: 'node',
    write: false,
  });
  const leastNode = String(minVersion((await manifestOf(ROOT)).engines?.node ?? ''));
  const template = await readFile(join(ROOT, 'cli/install/join/join.sh'), 'utf8');
  const script = template.replace('@LEAST_NODE@', leastNode).replace('@DOWNLOAD@', () => outputFiles[0]?.text ?? '');
  await writeFile(join(ROOT, 'dist/join.sh'), script);
}
