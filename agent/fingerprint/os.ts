import { release, type } from 'node:os';
import { parseEnv } from 'node:util';
import { readFileIfThere } from '../../shared/host/files.ts';
import type { Fingerprint } from '../../shared/model/node.ts';
import { knownFacts, numbersOf } from './probe.ts';

/** systeminformation's `osInfo` has no distribution id, and looks the host's name up in DNS, which can hang. */
export async function probeOs(): Promise<Fingerprint> {
  const distribution = parseEnv((await readFileIfThere('/etc/os-release')) ?? '') as NodeJS.Dict<string>;
  return {
    attributes: knownFacts({
      'kernel.name': type().toLowerCase(),
      'kernel.version': numbersOf(release()),
      'kernel.release': release(),
      'os.name': distribution.ID,
      'os.version': numbersOf(distribution.VERSION_ID),
    }),
  };
}
