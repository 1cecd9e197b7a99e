// Makes a system into a disk that boots as a host of the lab.
import { copyFile, mkdir, readdir, readFile, rm, symlink, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { cached } from '../cache.ts';
import { HUB_ADDRESS, REGISTRY } from '../lab/lab.ts';
import { output } from '../process.ts';
import { buildSystem, type SystemName } from './systems.ts';

export const VM_NAME = 'vm';
export const VM_ADDRESS = '10.77.0.101';
/** The hub's web server. */
export const FILES = `${HUB_ADDRESS}:8000`;

const BUILD_TIMEOUT_MS = 1_800_000;
const UNITS = 'etc/systemd/system';

const SETTINGS = {
  'etc/hostname': VM_NAME,
  'etc/hosts': `127.0.0.1 localhost\n127.0.1.1 ${VM_NAME}`,
  'etc/fstab': '/dev/nvme0n1 / ext4 defaults 0 0',
  'etc/machine-id': '0a4d00650a4d00650a4d00650a4d0065',
  'etc/systemd/network/lan.network': `[Match]\nName=eth0\n[Network]\nAddress=${VM_ADDRESS}/24\nGateway=${HUB_ADDRESS}\nDNS=${HUB_ADDRESS}`,
  'etc/systemd/resolved.conf.d/lab.conf': '[Resolve]\nFallbackDNS=\nLLMNR=no\nMulticastDNS=no',
  'etc/systemd/system.conf.d/slow.conf': '[Manager]\nDefaultTimeoutStartSec=10min',
  'etc/ssh/sshd_config': 'HostKey /etc/ssh/key\nPasswordAuthentication no\nLoginGraceTime 0',
  'etc/docker/daemon.json': JSON.stringify({
    'insecure-registries': [REGISTRY],
    'registry-mirrors': [`http://${REGISTRY}`],
  }),
  'etc/apt/sources.list': `deb [trusted=yes] http://${FILES}/debian ./`,
};

const enabled = (target: string, ...units: string[]) =>
  Object.fromEntries(units.map((unit) => [`${UNITS}/${target}.wants/${unit}`, `/usr/lib/systemd/system/${unit}`]));

const LINKS = {
  'etc/resolv.conf': '/run/systemd/resolve/stub-resolv.conf',
  ...enabled('multi-user.target', 'systemd-networkd.service'),
  ...enabled('network-online.target', 'systemd-networkd-wait-online.service'),
  ...Object.fromEntries(
    ['apt-daily.timer', 'apt-daily-upgrade.timer', 'getty.target'].map((unit) => [`${UNITS}/${unit}`, '/dev/null']),
  ),
};

/**
 * What the packages' scripts would have done to a system that is only unpacked. systemd adds the other users at boot. It
 * would add root as locked, and sshd lets no such user in.
 */
const UNPACKED_SETTINGS = {
  'etc/passwd': 'root:*:0:0::/root:/bin/bash',
  'etc/group': 'root:x:0:\ndocker:x:900:',
};
const UNPACKED_LINKS = {
  'var/run': '/run',
  ...enabled('multi-user.target', 'ssh.service', 'docker.service', 'systemd-resolved.service'),
  ...Object.fromEntries(
    ['iptables', 'ip6tables']
      .flatMap((name) => [name, `${name}-save`, `${name}-restore`])
      .map((name) => [`usr/sbin/${name}`, 'xtables-nft-multi']),
  ),
};

async function configure(root: string, files: Record<string, string>, links: Record<string, string>): Promise<void> {
  // What is there is a hard link into the system's own folder.
  const cleared = async (path: string): Promise<string> => {
    await mkdir(dirname(join(root, path)), { recursive: true, mode: 0o755 });
    await rm(join(root, path), { recursive: true, force: true });
    return join(root, path);
  };
  for (const [path, text] of Object.entries(files)) await writeFile(await cleared(path), `${text}\n`, { mode: 0o644 });
  for (const [path, target] of Object.entries(links)) await symlink(target, await cleared(path));
}

/** A folder with the system's `disk`, its `kernel`, and the `key` with which root logs in. */
export async function buildDisk(name: SystemName): Promise<string> {
  const system = await buildSystem(name);
  return cached(`vm-disk-${name}`, ['scripts/vm/systems.ts', 'scripts/vm/disk.ts'], async (dir) => {
    const [root, key] = [join(dir, 'root'), join(dir, 'key')];
    const options = { timeoutMs: BUILD_TIMEOUT_MS };
    await output(['cp', '--archive', '--link', system, root], options);
    const [version = ''] = await readdir(join(root, 'usr/lib/modules'));
    await copyFile(join(root, `boot/vmlinuz-${version}`), join(dir, 'kernel'));
    for (const file of [key, join(root, 'etc/ssh/key')])
      await output(['ssh-keygen', '-q', '-t', 'ed25519', '-N', '', '-f', file]);
    await configure(root, { ...SETTINGS, 'root/.ssh/authorized_keys': await readFile(`${key}.pub`, 'utf8') }, LINKS);
    if (name === 'arm64') {
      await configure(root, UNPACKED_SETTINGS, UNPACKED_LINKS);
      await output(['depmod', '--basedir', root, version], options);
    }
    await output(['mkfs.ext4', '-q', '-E', 'lazy_itable_init=0', '-d', root, join(dir, 'disk'), '8G'], options);
    await rm(root, { recursive: true });
  });
}
