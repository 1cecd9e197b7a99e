import { basename, join } from 'node:path';
import { cached } from '../cache.ts';
import { UnpackedPackages } from '../debian.ts';
import { output } from '../process.ts';

interface Engine {
  /** The Debian release that has this Docker. */
  release: string;
  packages: string[];
  /** For dockerd's configuration file. */
  settings: object;
}

const DOCKER_28 = { release: 'forky', packages: ['docker.io', 'docker-cli'] };

const ENGINES: Record<string, Engine> = {
  '28': { ...DOCKER_28, settings: { features: { 'containerd-snapshotter': false } } },
  '28-containerd': { ...DOCKER_28, settings: { features: { 'containerd-snapshotter': true } } },
  '20.10': { release: 'bookworm', packages: ['docker.io'], settings: {} },
};

/** The engine of the labs that this process starts. */
export const LAB_ENGINE = process.env.LAB_ENGINE || '28';

const PROGRAMS = ['docker', 'dockerd', 'docker-proxy', 'containerd', 'containerd-shim-runc-v2', 'ctr', 'runc'];
const FOLDERS = ['usr/bin', 'usr/sbin', 'usr/libexec/docker'];

export function engineNamed(name: string): Engine {
  const engine = ENGINES[name];
  if (!engine) throw new Error(`LAB_ENGINE is one of ${Object.keys(ENGINES).join(', ')}, not ${JSON.stringify(name)}`);
  return engine;
}

/** A folder with the engine's programs. They are linked to their own release's libraries, so they run on any other. */
export async function enginePrograms({ release, packages }: Engine): Promise<string> {
  const dir = await cached(`docker-${release}`, ['scripts/lab/engines.ts', 'scripts/debian.ts'], (dir) => {
    console.error(`Fetching Docker from Debian ${release} into ${dir}`);
    const [bin, lib] = [join(dir, 'bin'), join(dir, 'lib')];
    return UnpackedPackages.with(release, packages, async (tree) => {
      // This one is static, since it runs inside containers.
      await tree.copy('docker-init', FOLDERS, bin);
      for (const name of PROGRAMS) {
        const program = await tree.copy(name, FOLDERS, bin);
        await tree.copyLibraries(program, lib);
        const loader = basename(await output(['patchelf', '--print-interpreter', program]));
        await output(['patchelf', '--set-interpreter', join(lib, loader), program]);
        await output(['patchelf', '--force-rpath', '--set-rpath', lib, program]);
      }
    });
  });
  return join(dir, 'bin');
}
