// Pauses containers through their cgroups. `docker pause` would do the same, but Docker then calls a container unhealthy
// until its next check, and proxies drop it meanwhile.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { mkdir, readdir, readFile, rm, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { readFileIfThere } from '../../../../shared/util/fs.ts';
import { programEnv } from '../../../util/child-env.ts';

const CGROUPS = '/sys/fs/cgroup';
/** Lists what is frozen, for an agent that was killed together with the shell below. */
const FROZEN_FILE = '/run/berth-frozen';
const POLL_MS = 2;

/** Freezes the cgroups, and thaws them when its input closes, as it does when the agent dies, or after $1 seconds. */
const HOLD = `
trap '' HUP INT TERM PIPE
seconds=$1; shift
write() { for file in "$@"; do case $file in *.state) echo $v1;; *) echo $v2;; esac >"$file"; done; }
v1=FROZEN v2=1; write "$@"
echo frozen
timeout -s KILL "$seconds" cat >/dev/null
v1=THAWED v2=0; write "$@"`;

export interface Process {
  containerId: string;
  pid: number;
}

/** The file that freezes a container. Its first process may have moved to a cgroup below the container's own. */
async function freezerOf({ containerId, pid }: Process): Promise<string | undefined> {
  const all = await readFile(`/proc/${pid}/cgroup`, 'utf8').catch(() => '');
  const lines = all.split('\n').filter((line) => line.includes(containerId));
  const v1 = lines.find((line) => /^\d+:([^:]*,)?freezer[,:]/.test(line));
  const line = v1 ?? lines.find((each) => each.startsWith('0::'));
  const [path] = new RegExp(`/.*?${containerId}[^/]*`).exec(line ?? '') ?? [];
  if (!path) return undefined;
  return v1 ? join(CGROUPS, 'freezer', path, 'freezer.state') : join(CGROUPS, path, 'cgroup.freeze');
}

/** A cgroup that has gone counts as frozen, since nothing in it can write. */
async function isFrozen(file: string): Promise<boolean> {
  const isV1 = file.endsWith('.state');
  const text = await readFile(isV1 ? file : join(dirname(file), 'cgroup.events'), 'utf8').catch(() => undefined);
  return text === undefined || /^(FROZEN|frozen 1)$/m.test(text);
}

async function pidsBelow(cgroup: string): Promise<string[]> {
  const entries = await readdir(cgroup, { withFileTypes: true }).catch(() => []);
  const below = await Promise.all(
    entries.filter((each) => each.isDirectory()).map(({ name }) => pidsBelow(join(cgroup, name))),
  );
  const own = await readFile(join(cgroup, 'cgroup.procs'), 'utf8').catch(() => '');
  return [...own.split('\n').filter(Boolean), ...below.flat()];
}

/** The inodes of the files that the containers' processes have mapped shared and writable. */
export async function mappedInodes(processes: Process[]): Promise<Set<string>> {
  const inodes = new Set<string>();
  for (const each of processes) {
    const file = await freezerOf(each);
    for (const pid of file ? await pidsBelow(dirname(file)) : []) {
      const maps = await readFile(`/proc/${pid}/maps`, 'latin1').catch(() => '');
      for (const [, inode = ''] of maps.matchAll(/^\S+ .w.s \S+ \S+ (\d+)/gm)) inodes.add(inode);
    }
  }
  return inodes;
}

/** Runs `work` with the containers frozen. Its signal is aborted if they are thawed first, which `limitMs` ensures unless it is 0. */
export async function whileFrozen(
  processes: Process[],
  limitMs: number,
  work: (thawed: AbortSignal) => Promise<void>,
): Promise<void> {
  const files: string[] = [];
  for (const each of processes) {
    const file = await freezerOf(each);
    // A file that is missing would later pass for a cgroup that has gone, and so for a frozen one.
    if (!file || !existsSync(file)) {
      const need = "the agent must see the host's processes and /sys/fs/cgroup";
      throw new Error(
        `the container ${each.containerId.slice(0, 12)} can't be paused, since its cgroup was not found; ${need}`,
      );
    }
    files.push(file);
  }
  await mkdir(dirname(FROZEN_FILE), { recursive: true });
  await writeFile(FROZEN_FILE, files.join('\n'));
  const args = ['-c', HOLD, 'berth-pause', String(limitMs / 1000), ...files];
  const shell = spawn('sh', args, { env: programEnv(), cwd: '/', detached: true, stdio: ['pipe', 'pipe', 'ignore'] });
  const thawed = new AbortController();
  const ended = once(shell, 'exit').finally(() => thawed.abort());
  const areFrozen = async (): Promise<boolean> => (await Promise.all(files.map(isFrozen))).every(Boolean);
  try {
    await Promise.race([once(shell.stdout, 'data'), ended]);
    while (!(await areFrozen())) await sleep(POLL_MS, undefined, { signal: thawed.signal });
    await work(thawed.signal);
    if (!(await areFrozen())) throw new Error('its containers were thawed before the last pass had ended');
  } finally {
    shell.stdin.on('error', () => undefined).end();
    await ended;
    await thawLeftovers();
  }
}

export async function thawLeftovers(): Promise<void> {
  const listed = await readFileIfThere(FROZEN_FILE);
  if (listed === undefined) return;
  for (const file of listed.split('\n').filter(Boolean))
    await writeFile(file, file.endsWith('.state') ? 'THAWED' : '0', { flag: 'r+' }).catch(() => undefined);
  await rm(FROZEN_FILE, { force: true });
}
