import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { stripVTControlCharacters } from 'node:util';
import { afterEach, expect } from 'vitest';
import { stringify } from 'yaml';
import { berthCommand, ROOT } from '../../scripts/checkout.ts';
import { VM_TIMEOUT_MS } from '../../scripts/vm/vm.ts';
import { untilPasses } from '../support/eventually.ts';
import { HUB, lab } from '../support/lab.ts';

/** An emulated machine is silent for longer than a real one, and must not pass for a lost node. */
export const NODE_TIMEOUT = ['--node-timeout', '10m'];

/** `untilPasses`, at the pace of an emulated machine. */
export function patiently(attempt) {
  return untilPasses(attempt, { timeoutMs: 600_000, intervalMs: 3000 });
}

/** The CLI on the hub, where it runs at full speed. `env` says how it finds its manager. */
export class Client {
  constructor(env, build = ROOT) {
    Object.assign(this, { env, build });
  }

  run(...args) {
    return lab.run(HUB, berthCommand(args, this.build), { cwd: lab.dir, env: this.env, timeoutMs: VM_TIMEOUT_MS });
  }

  async berth(...args) {
    const { code, stdout, stderr } = await this.run(...args);
    expect(code, `berth ${args.join(' ')}: ${stderr}${stdout}`).toBe(0);
    return stdout.trim();
  }

  async json(...args) {
    return JSON.parse(await this.berth(...args, '--json'));
  }

  exec(service, script) {
    return this.berth('exec', service, 'sh', '-ec', script);
  }

  async deploy(stack, content, ...flags) {
    const file = join(lab.dir, `${stack}.yaml`);
    writeFileSync(file, stringify(content));
    await this.berth('deploy', '-f', file, stack, ...flags);
  }

  async node(name) {
    return (await this.json('node', 'ls')).find((node) => node.name === name);
  }

  /** What doctor finds. The lab has no time server, and this machine may be short of disk. */
  async problems() {
    const { findings } = JSON.parse((await this.run('doctor', '--json')).stdout);
    return findings.filter(({ name, problem }) => problem && name !== 'clock' && name !== 'disk');
  }
}

/** Every container on the VM that runs, with the time of its start. */
export function containersOn(vm) {
  return vm.sh('docker ps --quiet --no-trunc | sort | xargs -r docker inspect -f "{{.Id}} {{.State.StartedAt}}"');
}

export function printJournalOnFailure(currentVm) {
  afterEach(async ({ task }) => {
    if (task.result?.state !== 'fail') return;
    const { stdout } = await currentVm().try('journalctl --no-pager --lines=30 --unit="berth*"');
    console.error(task.result.errors?.[0]?.message, stdout || currentVm().consoleTail);
  });
}

/** Turns ufw on with its default rules, and does what doctor then advises. Gives that advice. */
export async function turnUfwOn(vm) {
  await vm.sh('ufw allow 22/tcp; ufw --force enable');
  const { findings } = JSON.parse((await vm.try('berth doctor --local --json')).stdout);
  const remedies = findings.filter(({ name, problem }) => name === 'ufw' && problem).map(({ remedy }) => remedy);
  for (const remedy of remedies) await vm.sh(remedy);
  return remedies;
}

/** All of Berth that `berth uninstall` could leave on a machine, beside its data directory, the program, and its volumes' marks. */
export async function leftovers(vm) {
  const commands = `
    find /etc /run /dev/shm /tmp /var/lib/systemd /sys/fs/cgroup
    ps --deselect --ppid 2 -o args # The kernel's threads keep the name of their last work.
    docker ps --all; docker network ls; docker images | grep -v ^berth-volume-mark-
    ip address; ip route show table all; ip rule
    nft list ruleset; findmnt`;
  const listing = await vm.sh('sh -e', commands);
  return listing.split('\n').filter((line) => /berth|10\.212\./i.test(line));
}

/** Adds a user who may use sudo. Gives a function that types a script into that user's terminal, and gives the screen. */
export async function asUser(vm) {
  await vm.sh("useradd --create-home --shell /bin/bash ann; echo 'ann ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/ann");
  const onTerminal = 'script --quiet --return --command "bash -e /tmp/typed" /dev/null';
  return async (script) => {
    const screen = await vm.sh(
      `cat >/tmp/typed; runuser --login ann --command '${onTerminal}'`,
      `stty cols 200\n${script}\n`,
    );
    return stripVTControlCharacters(screen).replaceAll('\r', '');
  };
}
