// The Debian systems that the VMs boot, as folders in the cache.
import { rename } from 'node:fs/promises';
import { join } from 'node:path';
import { cached } from '../cache.ts';
import { DEBIAN_KEYRING, mirror, UnpackedPackages } from '../debian.ts';
import { output } from '../process.ts';

export const RELEASE = 'trixie';

const BUILD_TIMEOUT_MS = 3_600_000;

const BASE = ['systemd-sysv', 'systemd-resolved', 'udev', 'dbus', 'kmod', 'openssh-server', 'sudo', 'curl', 'procps'];
const DOCKER_AND_NODE = ['docker.io', 'docker-cli', 'nodejs'];
const TOOLS = ['iproute2', 'iptables', 'nftables', 'conntrack', 'wireguard-tools', 'rsync'];
/** The kernel asks for a maker of initial RAM disks. The VMs boot without one, and this is the smallest. */
const INITRAMFS = 'tiny-initramfs';

export const SYSTEMS = {
  /** As a provider hands a machine over. */
  bare: { architecture: 'amd64', packages: ['apparmor'] },
  /** Installing takes many minutes under emulation, so most tests start from here. */
  prepared: { architecture: 'amd64', packages: ['apparmor', 'ufw', ...DOCKER_AND_NODE, ...TOOLS] },
  /** It has no database of packages, so it needs all that the join line would install. */
  arm64: { architecture: 'arm64', packages: [...DOCKER_AND_NODE, ...TOOLS, 'keepalived'] },
} as const;

export type SystemName = keyof typeof SYSTEMS;

/** The system's root folder. That of arm64 is only unpacked, since this machine can't run its packages' scripts. */
export async function buildSystem(name: SystemName): Promise<string> {
  const { architecture, packages } = SYSTEMS[name];
  const all = [...BASE, INITRAMFS, `linux-image-cloud-${architecture}`, ...packages];
  const dir = await cached(`vm-system-${name}`, ['scripts/vm/systems.ts'], async (dir) => {
    console.error(`Building the system "${name}" from Debian ${RELEASE} into ${dir}`);
    const root = join(dir, 'root');
    if (architecture === 'arm64')
      return UnpackedPackages.with(`${RELEASE}:arm64`, ['?essential', ...all], (tree) => rename(tree.root, root));
    const flags = ['--quiet', '--variant=minbase', `--keyring=${DEBIAN_KEYRING}`, `--include=${all.join()}`];
    // It mounts /proc and /sys below the root. In a namespace of their own, they go however it ends.
    await output(['unshare', '--mount', 'mmdebstrap', ...flags, RELEASE, root, await mirror()], {
      timeoutMs: BUILD_TIMEOUT_MS,
    });
  });
  return join(dir, 'root');
}
