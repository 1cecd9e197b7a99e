import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { ROOT } from '../checkout.ts';
import { mainWith, someOf } from '../flags.ts';
import { BOX_PROGRAMS, install } from '../packages.ts';
import { buildBoxes, hostArchitecture } from './build.ts';
import { PROVIDERS, type Provider } from './providers.ts';

const USAGE = `Usage: npm run box [-- --provider ${PROVIDERS.join()}]

Builds a Vagrant box of Debian 13 in .boxes/, where the Vagrantfile finds it. Without --provider, it builds one for each.`;

function readProviders(args: string[]): Provider[] {
  const { values } = parseArgs({ args, options: { provider: { type: 'string' } } });
  return someOf('provider', values.provider, PROVIDERS);
}

await mainWith(USAGE, readProviders, async (providers) => {
  const architecture = hostArchitecture();
  await install(BOX_PROGRAMS);
  for (const box of await buildBoxes(providers, join(ROOT, '.boxes')))
    console.log(`Built ${box}, for ${architecture}.`);
  return 0;
});
