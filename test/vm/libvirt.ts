import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { REGISTRY } from '../../scripts/lab/lab.ts';
import { Machine } from '../install/machine.ts';
import { eventually } from '../support/eventually.ts';
import { npmCacheFor } from './packages.ts';

/** QEMU stays root, in libvirtd's cgroup and namespaces, and logs without a further daemon. */
const QEMU_CONF = `
user = "root"
group = "root"
security_driver = "none"
cgroup_controllers = []
namespaces = []
stdio_handler = "file"
`;

// libvirt looks its user and groups up even so. Only the package that also runs it as a service makes those.
const START = `
  groupadd --system --force kvm
  getent passwd libvirt-qemu || useradd --system --user-group libvirt-qemu
  mkdir -p "$1" /var/lib/libvirt
  mount --bind "$1" /var/lib/libvirt
  systemd-run --unit=libvirtd libvirtd`;

/**
 * Boots a lab's host and starts libvirtd on it. That daemon probes devices and manages cgroups, so it must see neither
 * this machine's /dev, which leaves it no KVM, nor its processes. Its bridges, rules and guests end with the lab.
 */
export async function bootLibvirtHost(lab, host, env) {
  const machine = await Machine.boot(lab, host, { name: 'laptop', env });
  await machine.write('/etc/libvirt/qemu.conf', QEMU_CONF);
  await machine.write('/etc/libvirt/libvirtd.conf', 'auth_unix_rw = "none"\nauth_unix_ro = "none"\n');
  await machine.sh(START, { args: [lab.path(host, 'libvirt')] });
  await eventually(async () => (await machine.try('test -S /run/libvirt/libvirt-sock')).code === 0);
  return machine;
}

/**
 * Guests have no route out. So a Vagrantfile in Vagrant's home, which is read before the checkout's, gives the manager
 * npm's cache for the package in `file`, and each Docker the lab's registry.
 */
export async function standInForInternet(home, file) {
  const { archive, settings } = await npmCacheFor(file);
  const script = `set -e
    if [ "$(hostname)" = manager ]; then
      mkdir -p /root/.npm
      tar -xf /tmp/cache.tar -C /root/.npm --no-same-owner
      echo '${settings}' >/root/.npmrc
    fi
    echo '{"insecure-registries": ["${REGISTRY}"]}' >/etc/docker/daemon.json
    systemctl reload docker`;
  mkdirSync(join(home, '.vagrant.d'), { recursive: true });
  writeFileSync(join(home, 'offline.sh'), script);
  writeFileSync(
    join(home, '.vagrant.d/Vagrantfile'),
    `Vagrant.configure("2") do |config|
      config.vm.provision "file", source: "${archive}", destination: "/tmp/cache.tar"
      config.vm.provision "shell", path: "${home}/offline.sh"
    end`,
  );
}
