import { execFile } from 'node:child_process';
import { join } from 'node:path';
import { promisify } from 'node:util';
import satisfies from 'semver/functions/satisfies.js';
import { MAIN_FILE, manifestOf } from './files.ts';

const TIMEOUT_MS = 60_000;

/** Throws unless this machine's Node can run the program in `root`. */
export async function checkRuns(root: string): Promise<void> {
  const { version, engines: { node: range = '*' } = {} } = await manifestOf(root);
  if (!satisfies(process.version, range, { includePrerelease: true }))
    throw new Error(`Berth ${version} needs Node ${range}, and this machine has ${process.versions.node}`);
  await promisify(execFile)(process.execPath, [join(root, MAIN_FILE), '--version'], { timeout: TIMEOUT_MS }).catch(
    ({ stderr = '', code, signal }: { stderr?: string; code?: number; signal?: string }) => {
      const cause = /^\w*Error.*/m.exec(stderr)?.[0] ?? `it ended with ${code ?? signal}`;
      throw new Error(`Berth ${version} does not start: ${cause}`);
    },
  );
}
