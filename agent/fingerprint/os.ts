import { parseEnv } from 'node:util';
import type { HostFiles } from '../util/host-files.ts';
import { knownFacts, numbersOf, type Probe } from './probe.ts';

/** systeminformation's `osInfo` has no distribution id, and looks the host's name up in DNS, which can hang. */
export function osProbe(files: HostFiles): Probe {
  return {
    covers: ['attributes.os.'],
    async find() {
      const text = (await files.text('/etc/os-release')) ?? (await files.text('/usr/lib/os-release'));
      const { ID: name, VERSION_ID: version } = parseEnv(text ?? '') as NodeJS.Dict<string>;
      return { attributes: knownFacts({ 'os.name': name, 'os.version': numbersOf(version) }) };
    },
  };
}
