// The apt repository from which the VMs install, since the lab has no route out.
import { readdir, rename, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { cached } from '../cache.ts';
import { withDebs } from '../debian.ts';
import { output } from '../process.ts';
import { RELEASE, SYSTEMS } from './systems.ts';

const SCAN_TIMEOUT_MS = 900_000;

/** A folder with what the manual and the join line install. Of what that only recommends, it has Docker's essentials. */
export function buildRepository(): Promise<string> {
  const packages = [...SYSTEMS.prepared.packages, 'ca-certificates', 'npm', 'restic', 'wireguard-go', 'keepalived'];
  return cached('vm-repository', ['scripts/vm/repository.ts', 'scripts/vm/systems.ts'], async (dir) => {
    console.error(`Fetching packages of Debian ${RELEASE} into ${dir}`);
    await withDebs(RELEASE, packages, async (debs) => {
      for (const file of await readdir(debs))
        if (file.endsWith('.deb')) await rename(join(debs, file), join(dir, file));
    });
    const index = await output(['dpkg-scanpackages', '.'], { cwd: dir, timeoutMs: SCAN_TIMEOUT_MS });
    await writeFile(join(dir, 'Packages'), `${index}\n`);
  });
}
