import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { ROOT } from './checkout.ts';
import { isOnPath } from './packages.ts';
import { output } from './process.ts';

const INSTALL_TIMEOUT_MS = 300_000;

/** The path of a program that Debian lacks, from conda-forge. `spec` names its package, with a version if that matters. */
export async function condaProgram(program: string, spec: string = program): Promise<string> {
  const prefix = join(ROOT, 'node_modules/.cache/conda', spec.replace(/\W+/g, '-'));
  const path = join(prefix, 'bin', program);
  if (existsSync(path)) return path;
  if (!isOnPath('micromamba')) throw new Error(`this needs ${spec}, which it gets with micromamba; install micromamba`);
  await output(['micromamba', 'create', '-y', '-p', prefix, '-c', 'conda-forge', spec], {
    timeoutMs: INSTALL_TIMEOUT_MS,
  });
  return path;
}
