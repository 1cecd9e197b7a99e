import { mkdir, mkdtemp, rename, rm, stat, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { ROOT } from '../checkout.ts';
import { DEBIAN_KEYRING, mirror } from '../debian.ts';
import { asRoot } from '../packages.ts';
import { attach, output } from '../process.ts';
import { type Architecture, type BoxLayout, LAYOUTS, type Provider } from './providers.ts';

const COPY_TIMEOUT_MS = 1_800_000;

export function hostArchitecture(): Architecture {
  if (process.platform === 'linux' && process.arch === 'x64') return 'amd64';
  if (process.platform === 'linux' && process.arch === 'arm64') return 'arm64';
  throw new Error(
    `a box can be built only on Debian or Ubuntu, on x86-64 or arm64, and this is ${process.platform} on ${process.arch}; ` +
      'build it there, and set BERTH_BOX to a copy of the file',
  );
}

/** The key with which Vagrant first logs in to any box, and which it then replaces. It is put in each new home. */
async function writeVagrantKey(scratch: string): Promise<string> {
  const env = { ...process.env, VAGRANT_HOME: scratch, VAGRANT_CWD: scratch, VAGRANT_CHECKPOINT_DISABLE: '1' };
  // With this name, Vagrant doesn't find the checkout's Vagrantfile in a folder above.
  await output(['vagrant', 'box', 'list'], { env: { ...env, VAGRANT_VAGRANTFILE: 'none' } });
  const key = await output(['ssh-keygen', '-y', '-f', join(scratch, 'insecure_private_key')]);
  const file = join(scratch, 'key.pub');
  // Vagrant removes the line that is exactly this.
  await writeFile(file, `${key.split(' ', 2).join(' ')} vagrant insecure public key\n`);
  return file;
}

async function pack({ disk, files }: BoxLayout, rawDisk: string, dir: string, box: string): Promise<void> {
  const options = { cwd: dir, timeoutMs: COPY_TIMEOUT_MS };
  await mkdir(dir);
  for (const [name, text] of Object.entries(files)) await writeFile(join(dir, name), text);
  await output(['qemu-img', 'convert', '-f', 'raw', ...disk.flags, rawDisk, disk.name], options);
  await output(['tar', '--create', '--remove-files', '--file=box', ...Object.keys(files), disk.name], options);
  await rename(join(dir, 'box'), box);
}

/** Writes `PROVIDER.box` into `dir` for each provider, and returns the paths. A failed build keeps the earlier boxes. */
export async function buildBoxes(providers: readonly Provider[], dir: string): Promise<string[]> {
  const architecture = hostArchitecture();
  await mkdir(dir, { recursive: true });
  const scratch = await mkdtemp(join(dir, 'build-'));
  try {
    const disk = join(scratch, 'disk');
    const script = [join(ROOT, 'scripts/box/disk.sh'), disk, await writeVagrantKey(scratch), await mirror()];
    if ((await attach(asRoot(['unshare', '--mount', 'bash', ...script, DEBIAN_KEYRING]))) !== 0)
      throw new Error("the box's disk could not be built; the cause is above");
    const { size } = await stat(disk);
    const boxOf = (provider: Provider) => join(dir, `${provider}.box`);
    for (const provider of providers)
      await pack(LAYOUTS[provider](architecture, size), disk, join(scratch, provider), boxOf(provider));
    return providers.map(boxOf);
  } finally {
    await rm(scratch, { recursive: true, force: true });
  }
}
