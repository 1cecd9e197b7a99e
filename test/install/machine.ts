import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { output, run } from '../../scripts/process.ts';
import { eventually } from '../support/eventually.ts';

// systemd takes all that it sees for its own. So it gets a cgroup below the lab's, a /dev of its own, a kernel that it
// can only read, and a root whose changes stay in memory. None of the real machine's units is there to be started.
const ENTER = `
  group=$(findmnt --types cgroup2 --noheadings --output TARGET | head -n 1)/$1
  shift
  mkdir -p "$group"
  echo $$ >"$group/cgroup.procs"
  exec unshare --cgroup --pid --fork --mount --uts --ipc sh -ec "$@"`;

const BOOT = `
  name=$1 dir=$2
  shift 2
  echo "$name" >/proc/sys/kernel/hostname
  mount -t tmpfs tmpfs /run
  cd /run
  mkdir upper work root
  mount -t overlay -o lowerdir=/,upperdir=upper,workdir=work overlay root
  cd root
  for shared; do mkdir -p ".$shared"; mount --bind "$shared" ".$shared"; done
  mount -t proc proc proc
  mount --bind proc/sys proc/sys
  mount --bind proc/sys/net proc/sys/net
  mount -o remount,bind,ro proc/sys
  mount -t sysfs sysfs sys
  mount --bind sys/devices/virtual/net sys/devices/virtual/net
  mount -o remount,bind,ro sys
  mount -t cgroup2 cgroup2 sys/fs/cgroup
  for folder in dev run root/.ssh var/log etc/systemd usr/lib/systemd/system usr/lib/systemd/system-generators; do
    mkdir -p $folder
    mount -t tmpfs -o mode=755 tmpfs $folder
  done
  cp -a /dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty dev
  mkdir dev/net; cp -a /dev/net/tun dev/net
  mkdir dev/pts etc/systemd/system run/sshd run/changes
  mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
  ln -s pts/ptmx dev/ptmx
  ln -s "$dir/console.log" dev/console
  mount --bind -o ro /run/upper run/changes
  pivot_root . mnt
  umount --lazy /mnt
  cd /
  cp "$dir"/units/* usr/lib/systemd/system
  rm -rf etc/resolv.conf etc/machine-id etc/shadow var/lib/berth opt/berth vagrant usr/local/bin/berth
  cp "$dir/../resolv.conf" "$dir/../hosts" etc
  echo "$name" >etc/hostname
  touch tmp var/lib
  echo 'root:*:::::::' >etc/shadow
  mount --make-rshared /
  exec setpriv --bounding-set=-sys_boot,-sys_time,-sys_module,-wake_alarm,-syslog,-audit_control,-audit_read \
    env -i container=berth-test /lib/systemd/systemd --unit=multi-user.target --log-target=console`;

function unitsOf(engineConfig, searchPath) {
  const service = (...lines) => ['[Service]', ...lines].join('\n');
  const early = '[Unit]\nDefaultDependencies=no\n';
  return {
    'basic.target': '[Unit]',
    'network-online.target': '[Unit]',
    'sysinit.target': '[Unit]\nWants=systemd-journald.service\nAfter=systemd-journald.service',
    'multi-user.target': '[Unit]\nWants=docker.service\nAfter=docker.service',
    'systemd-journald.socket': `${early}[Socket]
      ListenDatagram=/run/systemd/journal/socket
      ListenStream=/run/systemd/journal/stdout
      PassCredentials=yes`,
    'systemd-journald.service': `${early}Requires=systemd-journald.socket\nAfter=systemd-journald.socket
      ${service('Type=notify', 'ExecStart=/lib/systemd/systemd-journald', 'StandardOutput=null')}`,
    'docker.service': service(
      'Type=notify',
      `Environment=PATH=${searchPath}`,
      `ExecStart=env dockerd --config-file ${engineConfig}`,
      'Delegate=yes',
    ),
    'ssh.service': service(
      'Type=exec',
      'ExecStartPre=ssh-keygen -q -t ed25519 -N "" -f /run/sshd.key',
      'ExecStart=/usr/sbin/sshd -D -e -f /dev/null -h /run/sshd.key -o PasswordAuthentication=no',
    ),
  };
}

/** A lab host that has booted: a real systemd is its process 1, and runs its journal and its engine. It ends with the lab. */
export class Machine {
  #pid;

  /** `shared` are folders of the real machine that it can write to. `env` is that of its commands. */
  static async boot(lab, host, { name, shared = [], env = {} }) {
    const machine = Object.assign(new Machine(), { lab, host, name, env });
    const dir = lab.path(host);
    await lab.stopEngine(host);
    const settings = JSON.parse(readFileSync(join(dir, 'dockerd.json'), 'utf8'));
    writeFileSync(join(dir, 'booted.json'), JSON.stringify({ ...settings, pidfile: '/run/docker.pid' }));
    writeFileSync(join(dir, 'console.log'), '');
    mkdirSync(join(dir, 'units'));
    for (const [unit, text] of Object.entries(unitsOf(join(dir, 'booted.json'), lab.searchPath)))
      writeFileSync(join(dir, 'units', unit), `${text}\n`);
    const boot = [BOOT, 'sh', name, dir, lab.dir, ...shared];
    const { pid } = lab.daemon(host, 'boot', ['sh', '-ec', ENTER, 'sh', `${lab.prefix}/${host}-booted`, ...boot]);
    await eventually(async () => {
      machine.#pid = readFileSync(`/proc/${pid}/task/${pid}/children`, 'utf8').trim();
      // Until then its root is the real machine's.
      if (readFileSync(`/proc/${machine.#pid}/comm`, 'utf8') !== 'systemd\n') return false;
      return machine.sh('systemctl is-active multi-user.target docker.service && docker version');
    }).catch((error) => {
      const logs = ['boot.log', 'console.log'].map((file) => readFileSync(join(dir, file), 'utf8'));
      throw new Error(`${name} did not boot: ${error.message}\n${logs.join('\n')}`);
    });
    return machine;
  }

  #call(start, script, args, { env, ...options }) {
    const enter = ['nsenter', '--target', this.#pid, '--mount', '--uts', '--ipc', '--net', '--pid'];
    const own = { HOME: '/root', LANG: 'C.UTF-8', ...this.env, ...env };
    return start([...enter, 'bash', '--norc', '-ec', script, 'bash', ...args], {
      timeoutMs: 600_000,
      ...options,
      env: own,
    });
  }

  /** Runs a script to its end, whatever its exit code. */
  try(script, { args = [], ...options } = {}) {
    return this.#call(run, script, args, options);
  }

  /** Runs a script that has to succeed, and gives what it printed. */
  sh(script, { args = [], ...options } = {}) {
    return this.#call(output, script, args, options);
  }

  write(path, input) {
    return this.sh('mkdir -p "$(dirname "$1")"; cat >"$1"', { args: [path], input });
  }

  async json(command) {
    return JSON.parse(await this.sh(`berth ${command} --json`));
  }

  /** All that a program could leave behind, a line each: every file that was written, and the engine's and kernel's state. */
  async traces() {
    const listing = await this.sh(`
      find /run/changes /etc/systemd /dev/shm /run -xdev -mindepth 1 \\
        \\( -path /run/systemd -o -path /run/docker -o -path /run/containerd -o -path /run/log \\) -prune -o -print
      systemctl list-units --all --plain --no-legend --type=service | cut -d ' ' -f 1
      docker ps --all --format 'container {{.Names}} {{.State}}'
      docker network ls --format 'network {{.Name}}'
      docker images --all --format 'image {{.Repository}}:{{.Tag}} {{.ID}}'
      docker volume ls --format 'volume {{.Name}}'
      ip -brief link | cut -d ' ' -f 1
      ip route | sed 's/ *linkdown *//; s/ *$//'
      nft list tables
      iptables-save | grep '^-A'
      findmnt --list --noheadings --output TARGET`);
    return [...new Set(listing.split('\n'))].sort();
  }
}
