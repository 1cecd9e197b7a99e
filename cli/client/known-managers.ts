import { mkdirSync, writeFileSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import type { Credential } from '../../shared/api/token.ts';
import { usableAddresses } from '../../shared/util/address.ts';
import { sha256 } from '../../shared/util/canonical.ts';
import { userFolder } from './user-folder.ts';

// A token names the managers that there were when it was made. Those that it lacks are remembered for each cluster,
// which is only a convenience: a home that can't be read or written costs nothing else.

function fileOf({ caHash }: Credential): string {
  return join(userFolder('CACHE'), 'managers', sha256(caHash));
}

export async function withKnownManagers(credential: Credential): Promise<Credential> {
  const known = await readFile(fileOf(credential), 'utf8').catch(() => '');
  return { ...credential, managers: usableAddresses([...credential.managers, ...known.split(/\s+/).filter(Boolean)]) };
}

/** At once, since the command may be about to exit. */
export function rememberManagers(credential: Credential, managers: string[]): void {
  const file = fileOf(credential);
  try {
    mkdirSync(dirname(file), { recursive: true });
    writeFileSync(file, `${managers.join('\n')}\n`);
  } catch {
    // The next command learns them again.
  }
}
