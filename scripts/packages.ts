import { existsSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { createInterface } from 'node:readline/promises';
import { hasSystemd } from '../cli/install/systemd.ts';
import { BUSYBOX } from './busybox.ts';
import { DEBIAN_KEYRING } from './debian.ts';
import { attach, type Command, output, run } from './process.ts';

/** The programs that a lab needs, and the Debian or Ubuntu package that has each. */
const LAB_PACKAGES = {
  busybox: 'busybox-static',
  cni: 'containernetworking-plugins',
  docker: 'docker.io',
  'docker-registry': 'docker-registry',
  dockerd: 'docker.io',
  etcd: 'etcd-server',
  ip: 'iproute2',
  iptables: 'iptables',
  nft: 'nftables',
  conntrack: 'conntrack',
  wg: 'wireguard-tools',
  'wireguard-go': 'wireguard-go',
  keepalived: 'keepalived',
  rsync: 'rsync',
  restic: 'restic',
  patchelf: 'patchelf',
  'debian-keyring': 'debian-archive-keyring',
} as const;

/** What the tests hold Berth against. */
const TEST_PACKAGES = {
  chromium: 'chromium',
  curl: 'curl',
  fish: 'fish',
  'mkfs.xfs': 'xfsprogs',
  'musl-gcc': 'musl-tools',
  prometheus: 'prometheus',

  sshd: 'openssh-server',
  sshfs: 'sshfs',
  'systemd-analyze': 'systemd',
  vagrant: 'vagrant',
  tcpdump: 'tcpdump',
  wget: 'wget',
  zsh: 'zsh',
} as const;

/** What builds the Vagrant box. */
const BOX_PACKAGES = {
  'mkfs.ext4': 'e2fsprogs',
  mformat: 'mtools',
  mmdebstrap: 'mmdebstrap',
  'qemu-img': 'qemu-utils',
  sfdisk: 'fdisk',
} as const;

/** What the tests on VMs need beside those. */
const VM_PACKAGES = {
  depmod: 'kmod',
  dnsmasq: 'dnsmasq-base',
  'dpkg-scanpackages': 'dpkg-dev',
  libvirtd: 'libvirt-daemon',
  'qemu-system-aarch64': 'qemu-system-arm',
  'qemu-system-x86_64': 'qemu-system-x86',
  ssh: 'openssh-client',
  'vagrant-libvirt': 'vagrant-libvirt',
} as const;

const PACKAGES = { ...LAB_PACKAGES, ...TEST_PACKAGES, ...BOX_PACKAGES, ...VM_PACKAGES, iperf3: 'iperf3' } as const;

/** These packages start a server, in these units. Only their programs are wanted. */
const SERVERS = {
  'docker-registry': 'docker-registry',
  'etcd-server': 'etcd',
  iperf3: 'iperf3',
  'openssh-server': 'ssh.socket ssh',
  prometheus: 'prometheus',
};

/** What docker.io only recommends, but can't do without: Debian 13 ships the client apart. */
const WITH_DOCKER = ['apparmor', 'ca-certificates', 'docker-cli'];

export type Program = keyof typeof PACKAGES;

/** How to find those that are not on the PATH. */
const FILES: Partial<Record<Program, string>> = {
  cni: '/usr/lib/cni/bridge',
  'debian-keyring': DEBIAN_KEYRING,
  'vagrant-libvirt': '/usr/share/vagrant-plugins/plugins.d/vagrant-libvirt.json',
};

export const LAB_PROGRAMS = Object.keys(LAB_PACKAGES) as Program[];
export const TEST_PROGRAMS = [...LAB_PROGRAMS, ...Object.keys(TEST_PACKAGES)] as Program[];
export const BOX_PROGRAMS = [...Object.keys(BOX_PACKAGES), 'debian-keyring', 'vagrant'] as Program[];
export const VM_PROGRAMS = [...LAB_PROGRAMS, ...BOX_PROGRAMS, ...Object.keys(VM_PACKAGES), 'tcpdump'] as Program[];

/** What a node needs beside its engine: for the cluster network, and for copies of its data. */
export const NODE_PROGRAMS: Program[] = ['ip', 'iptables', 'nft', 'conntrack', 'wg', 'wireguard-go', 'rsync', 'restic'];

export function isRoot(): boolean {
  return process.getuid?.() === 0;
}

export function findOnPath(program: string): string | undefined {
  const paths = (process.env.PATH ?? '').split(delimiter).map((folder) => join(folder, program));
  return paths.find((path) => existsSync(path));
}

export function isOnPath(program: string): boolean {
  return findOnPath(program) !== undefined;
}

export function asRoot(command: Command): Command {
  if (isRoot()) return command;
  if (!isOnPath('sudo')) throw new Error('this needs root, and there is no sudo: run it again as root');
  return ['sudo', ...command];
}

export async function isInstalled(program: Program): Promise<boolean> {
  const file = FILES[program];
  if (file) return existsSync(file);
  if (program !== 'busybox') return isOnPath(program);
  // Plain `busybox` puts a dynamic one at the same path, which can't run in an image that has no libraries.
  return existsSync(BUSYBOX) && (await run(['sh', '-c', 'ldd "$0"', BUSYBOX])).code !== 0;
}

async function confirm(question: string): Promise<boolean> {
  const terminal = createInterface({ input: process.stdin, output: process.stderr });
  try {
    return /^(y|yes|)$/i.test((await terminal.question(`${question} [Y/n] `)).trim());
  } finally {
    terminal.close();
  }
}

async function apt(...args: string[]): Promise<number> {
  // Left alone, needrestart would restart the machine's other services.
  const quiet = ['env', 'DEBIAN_FRONTEND=noninteractive', 'NEEDRESTART_SUSPEND=1'] as const;
  // A machine that has just booted is often running its own upgrades.
  return attach(asRoot([...quiet, 'apt-get', '-q', '-o', 'DPkg::Lock::Timeout=300', ...args]));
}

/** Installs whichever of the programs are missing, asking first on a terminal. */
export async function install(programs: Program[]): Promise<void> {
  const missing = new Set<string>();
  for (const program of programs) if (!(await isInstalled(program))) missing.add(PACKAGES[program]);
  if (missing.size === 0) return;
  const names = [...missing].join(', ');
  if (!isOnPath('apt-get')) throw new Error(`this needs what Debian packages as ${names}; install that and try again`);
  if (process.stdin.isTTY && !(await confirm(`Install ${names} with apt-get?`))) {
    throw new Error(`nothing was installed, and this needs ${names}`);
  }
  console.error(`Installing ${names}`);
  // One broken source fails the update, though the lists that matter have arrived; the install will tell.
  await apt('update');
  if (missing.has('docker.io')) {
    const known = await output(['apt-cache', 'show', 'docker.io', ...WITH_DOCKER]);
    for (const name of WITH_DOCKER) if (known.split('\n').includes(`Package: ${name}`)) missing.add(name);
  }
  if ((await apt('install', '--yes', '--no-upgrade', '--no-install-recommends', ...missing)) !== 0) {
    throw new Error(`apt-get could not install ${names}`);
  }
  for (const [name, units] of Object.entries(SERVERS))
    if (missing.has(name) && hasSystemd()) await attach(asRoot(['systemctl', 'disable', '--now', ...units.split(' ')]));
}
