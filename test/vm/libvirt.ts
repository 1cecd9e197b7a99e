import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { started } from '../../scripts/daemon.ts';
import { HUB, REGISTRY } from '../../scripts/lab/lab.ts';
import { npmCacheFor } from './packages.ts';

/** QEMU stays root, in the lab's cgroup and namespaces, and logs without a further daemon. */
const QEMU_CONF = `
user = "root"
group = "root"
security_driver = "none"
cgroup_controllers = []
namespaces = []
stdio_handler = "file"
`;

// libvirt looks its user and group up even so. Only the package that also runs it as a service makes those.
const OWN_FILES = `
  cd "$1"
  for part in etc var/lib var/log var/cache; do
    mkdir -p /$part/libvirt $part
    mount --bind $part /$part/libvirt
  done
  for file in passwd group; do mount --bind $file /etc/$file; done
  [ ! -e /dev/kvm ] || mount --bind /dev/null /dev/kvm`;

/** Starts a libvirtd on the lab's hub, with files of its own and no KVM. Its bridges, rules and guests end with the lab. */
export async function startLibvirt(lab) {
  const path = (...parts) => lab.path(HUB, 'libvirt', ...parts);
  mkdirSync(path('etc'), { recursive: true });
  writeFileSync(path('etc/qemu.conf'), QEMU_CONF);
  writeFileSync(
    path('etc/libvirtd.conf'),
    'auth_unix_rw = "none"\nauth_unix_ro = "none"\nunix_sock_rw_perms = "0700"\n',
  );
  writeFileSync(path('passwd'), `${readFileSync('/etc/passwd')}libvirt-qemu:x:64055:64055::/:/bin/false\n`);
  writeFileSync(path('group'), `${readFileSync('/etc/group')}libvirt-qemu:x:64055:\nkvm:x:64056:\n`);
  await lab.output(HUB, ['sh', '-ec', OWN_FILES, 'sh', path()]);
  const daemon = lab.daemon(HUB, 'libvirtd', ['libvirtd']);
  await started(daemon, lab.path(HUB, 'libvirtd.log'), async () => {
    return (await lab.run(HUB, ['test', '-S', '/run/libvirt/libvirt-sock'])).code === 0;
  });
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
