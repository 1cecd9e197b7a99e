// Brings Berth's package to a VM, which has no npm registry.
import { mkdtempSync } from 'node:fs';
import { join } from 'node:path';
import { ROOT } from '../../scripts/checkout.ts';
import { output } from '../../scripts/process.ts';
import { VM_TIMEOUT_MS } from '../../scripts/vm/vm.ts';
import { lab } from '../support/lab.ts';

const npm = (cwd, ...args) => output(['npm', ...args], { cwd, timeoutMs: VM_TIMEOUT_MS });
const scratch = () => mkdtempSync(join(lab.dir, 'package-'));

/** Runs `npm pack` in the checkout, or in a release that is built already, and gives the file. */
export async function pack(build = ROOT) {
  const dir = scratch();
  const flags = ['--silent', `--ignore-scripts=${build !== ROOT}`, `--pack-destination=${dir}`];
  return join(dir, await npm(build, 'pack', ...flags));
}

async function archiveOf(folder) {
  await output(['tar', '-C', folder, '-cf', `${folder}.tar`, '.']);
  return `${folder}.tar`;
}

async function unpack(vm, archive, to) {
  await vm.sh(
    `mkdir -p ${to}; curl -fsS ${await vm.serve('folder.tar', archive)} | tar -x -C ${to} --no-overwrite-dir`,
  );
}

/** Has the effect of `npm install -g FILE` on the VM, in a fraction of the time. */
export async function installPackage(vm, file) {
  const prefix = scratch();
  await npm(prefix, 'install', '--global', `--prefix=${prefix}`, '--prefer-offline', '--ignore-scripts', file);
  await vm.sh('rm -rf /usr/local/lib/node_modules/berth-orchestrator');
  await unpack(vm, await archiveOf(prefix), '/usr/local');
}

/** What a VM's own npm needs to install the file. Debian 13 has npm 9, which finds only what an npm 9 has cached. */
export async function npmCacheFor(file) {
  const [prefix, cache] = [scratch(), scratch()];
  const install = ['install', '--global', `--prefix=${prefix}`, `--cache=${cache}`, '--ignore-scripts', file];
  await npm(prefix, 'exec', '--yes', '--package=npm@9.2.0', '--', 'npm', ...install);
  const registry = await npm(prefix, 'config', 'get', 'registry');
  return { archive: await archiveOf(cache), settings: `offline=true\nupdate-notifier=false\nregistry=${registry}\n` };
}

export async function fillNpmCache(vm, file) {
  const { archive, settings } = await npmCacheFor(file);
  await unpack(vm, archive, '/root/.npm');
  await vm.sh('cat >/root/.npmrc', settings);
}
