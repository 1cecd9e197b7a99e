import type { ChildProcess } from 'node:child_process';
import { mkdir, rm, symlink, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { BUSYBOX } from '../busybox.ts';
import { endOfLog } from '../daemon.ts';
import { HUB, type Lab } from '../lab/lab.ts';
import { type Command, hasExited, output, type Result, terminate, waitFor } from '../process.ts';
import { buildDisk, FILES, VM_ADDRESS, VM_NAME } from './disk.ts';
import { buildRepository } from './repository.ts';
import { SYSTEMS, type SystemName } from './systems.ts';

/** Emulation is ten to fifty times slower than this machine. */
export const VM_TIMEOUT_MS = 3_600_000;

const MACHINES = {
  amd64: { qemu: ['qemu-system-x86_64', '-machine', 'q35', '-cpu', 'Nehalem'], terminal: 'ttyS0' },
  arm64: { qemu: ['qemu-system-aarch64', '-machine', 'virt', '-cpu', 'cortex-a72'], terminal: 'ttyAMA0' },
} as const;

const KERNEL_FLAGS = [
  'root=/dev/nvme0n1 rootwait rw net.ifnames=0 mitigations=off quiet',
  // A program then has the same addresses at each start, so QEMU needn't translate its code again.
  'norandmaps',
  // The first compiles a hundred profiles for desktop programs. Docker loads its own.
  'systemd.mask=apparmor.service systemd.mask=systemd-journal-catalog-update.service',
].join(' ');

/**
 * A Debian machine with a kernel of its own, under QEMU's software emulation, on a lab's network. It writes to an overlay
 * of a cached disk. A lab has one at a time, and it ends with the lab.
 */
export class Vm {
  readonly #lab: Lab;
  readonly #system: SystemName;
  /** The folder that `buildDisk` made. */
  readonly #base: string;
  #qemu: ChildProcess | undefined;
  #fileServer: ChildProcess | undefined;

  private constructor(lab: Lab, system: SystemName, base: string) {
    this.#lab = lab;
    this.#system = system;
    this.#base = base;
  }

  /** A machine with a fresh disk, still switched off. */
  static async create(lab: Lab, system: SystemName): Promise<Vm> {
    const vm = new Vm(lab, system, await buildDisk(system));
    await mkdir(vm.#path('files'), { recursive: true });
    await output(['qemu-img', 'create', '-f', 'qcow2', '-F', 'raw', '-b', join(vm.#base, 'disk'), vm.#path('disk')]);
    await writeFile(vm.#path('ssh_config'), vm.#sshConfig());
    const plug = `tuntap add ${VM_NAME} mode tap\nlink set ${VM_NAME} master br0 up\n`;
    await lab.output(HUB, ['ip', '-batch', '-'], { input: plug });
    await vm.serve('debian', await buildRepository());
    vm.#fileServer = lab.daemon(HUB, 'files', [BUSYBOX, 'httpd', '-f', '-p', FILES, '-h', vm.#path('files')]);
    return vm;
  }

  /** Puts a file or folder of this machine on the hub's web server, and gives its URL. */
  async serve(name: string, path: string): Promise<string> {
    await rm(this.#path('files', name), { force: true });
    await symlink(path, this.#path('files', name));
    return `http://${FILES}/${name}`;
  }

  /** Switches it on, and waits until systemd has started every unit. */
  async boot(): Promise<void> {
    const { qemu, terminal } = MACHINES[SYSTEMS[this.#system].architecture];
    const child = this.#lab.daemon(HUB, 'console', [
      ...qemu,
      ...['-accel', 'tcg', '-m', '2048', '-nodefaults', '-no-reboot', '-display', 'none', '-serial', 'stdio'],
      ...['-kernel', join(this.#base, 'kernel'), '-append', `${KERNEL_FLAGS} console=${terminal}`],
      // The kernel has NVMe and ext4 built in, so it needs no initial RAM disk. Only the guest ever loses its power, so
      // this machine needn't flush.
      ...['-drive', `id=disk,if=none,cache=unsafe,file=${this.#path('disk')}`, '-device', 'nvme,drive=disk,serial=1'],
      ...['-netdev', `tap,id=lan,ifname=${VM_NAME},script=no,downscript=no`],
      ...['-device', 'virtio-net-pci,netdev=lan,romfile='],
    ]);
    this.#qemu = child;
    const hasBooted = async (): Promise<boolean> => {
      if (hasExited(child)) throw new Error(`the VM ended as it booted; ${this.consoleTail}`);
      const { stdout, stderr } = await this.try('systemctl is-system-running --wait');
      if (stderr.includes('Permission denied')) throw new Error(stderr);
      return /running|degraded/.test(stdout);
    };
    await waitFor('the VM to boot', hasBooted, VM_TIMEOUT_MS);
  }

  /** Shuts it down in good order, and boots it again. */
  async reboot(): Promise<void> {
    await this.try('systemctl reboot');
    await waitFor('the VM to shut down', () => !this.#qemu || hasExited(this.#qemu), VM_TIMEOUT_MS);
    await this.cutPower();
    await this.boot();
  }

  /** All that the guest's kernel has not yet written to its disk is lost. */
  async cutPower(): Promise<void> {
    if (this.#qemu) await terminate(this.#qemu, 'SIGKILL');
    await this.#lab.run(HUB, this.#ssh('-O', 'exit', VM_NAME));
  }

  async remove(): Promise<void> {
    await this.cutPower();
    if (this.#fileServer) await terminate(this.#fileServer, 'SIGKILL');
    await this.#lab.output(HUB, ['ip', 'link', 'delete', VM_NAME]);
    await rm(this.#path(), { recursive: true });
  }

  get consoleTail(): string {
    return endOfLog(this.#lab.path(HUB, 'console.log'));
  }

  /** Runs a script as root to its end, whatever its exit code. */
  try(script: string, input?: string): Promise<Result> {
    return this.#lab.run(HUB, this.#ssh(VM_NAME, `set -e; ${script}`), { input, timeoutMs: VM_TIMEOUT_MS });
  }

  /** Runs a script that has to succeed, and gives what it printed. */
  sh(script: string, input?: string): Promise<string> {
    return this.#lab.output(HUB, this.#ssh(VM_NAME, `set -e; ${script}`), { input, timeoutMs: VM_TIMEOUT_MS });
  }

  #ssh(...args: string[]): Command {
    return ['ssh', '-F', this.#path('ssh_config'), ...args];
  }

  #sshConfig(): string {
    return `HostName ${VM_ADDRESS}
User root
IdentityFile ${join(this.#base, 'key')}
BatchMode yes
ConnectionAttempts 30
StrictHostKeyChecking no
UserKnownHostsFile /dev/null
LogLevel ERROR
ControlMaster auto
ControlPath ${this.#path('ssh')}
ControlPersist yes
ServerAliveInterval 10
ServerAliveCountMax 30
`;
  }

  #path(...parts: string[]): string {
    return this.#lab.path(HUB, VM_NAME, ...parts);
  }
}
