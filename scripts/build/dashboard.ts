import { join } from 'node:path';
import { build } from 'esbuild';
import { pageFolder } from '../../manager/dashboard/page.ts';
import { ROOT } from '../checkout.ts';

const SOURCE = join(ROOT, 'manager/dashboard/web');

export async function buildDashboard(): Promise<void> {
  await build({
    absWorkingDir: SOURCE,
    entryPoints: [
      { in: 'main.tsx', out: 'dashboard' },
      { in: 'styles/main.css', out: 'dashboard' },
      { in: 'icon.svg', out: 'dashboard' },
      { in: 'index.html', out: 'index' },
    ],
    loader: { '.html': 'copy', '.svg': 'copy' },
    banner: { js: '/*! Includes Preact, under the MIT licence. Copyright (c) 2015-present Jason Miller. */' },
    outdir: pageFolder(),
    bundle: true,
    minify: true,
    format: 'esm',
    target: 'es2023',
    logLevel: 'warning',
  });
}
