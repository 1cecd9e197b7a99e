import { existsSync, readdirSync, readFileSync, rmdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { hasCode } from '../../shared/util/fs.ts';
import { output, waitFor } from '../process.ts';

const CGROUPS = '/sys/fs/cgroup';
const NAMESPACES = '/run/netns';

/** Processes and cgroups vanish while they are being looked at. */
function unlessGone<T>(action: () => T): T | undefined {
  try {
    return action();
  } catch (error) {
    if (hasCode(error, 'ENOENT', 'ESRCH', 'ENODEV', 'ENOTDIR')) return undefined;
    throw error;
  }
}

function pidsIn(text = ''): number[] {
  return (text.match(/\d+/g) ?? []).map(Number);
}

/** A cgroup and all below it, children first. */
function subtree(cgroup: string): string[] {
  const entries = unlessGone(() => readdirSync(cgroup, { withFileTypes: true }));
  if (!entries) return [];
  const children = entries.filter((entry) => entry.isDirectory());
  return [...children.flatMap((child) => subtree(join(cgroup, child.name))), cgroup];
}

/** Version 2 has one hierarchy, at the top; version 1 has one per controller, a level down. */
export function cgroupsOf(prefix: string): string[] {
  const hierarchies = [CGROUPS];
  if (!existsSync(join(CGROUPS, 'cgroup.controllers'))) {
    hierarchies.push(...readdirSync(CGROUPS).map((controller) => join(CGROUPS, controller)));
  }
  return hierarchies.flatMap((hierarchy) => subtree(join(hierarchy, prefix)));
}

export function namespacesOf(prefix: string): string[] {
  return (unlessGone(() => readdirSync(NAMESPACES)) ?? []).filter((name) => name.startsWith(`${prefix}.`));
}

function withDescendants(pids: number[]): Set<number> {
  const found = new Set(pids);
  for (const pid of found) {
    for (const thread of unlessGone(() => readdirSync(`/proc/${pid}/task`)) ?? []) {
      const children = unlessGone(() => readFileSync(`/proc/${pid}/task/${thread}/children`, 'utf8'));
      for (const child of pidsIn(children)) found.add(child);
    }
  }
  return found;
}

/** Containers have network namespaces of their own, so they are found by cgroup and by descent. */
export async function processesOf(prefix: string): Promise<number[]> {
  const lists = await Promise.all(namespacesOf(prefix).map((name) => output(['ip', 'netns', 'pids', name])));
  const contained = cgroupsOf(prefix).map((cgroup) => unlessGone(() => readFileSync(`${cgroup}/cgroup.procs`, 'utf8')));
  return [...withDescendants([...lists, ...contained].flatMap((list) => pidsIn(list)))];
}

/** Ends every process in the namespaces and cgroups that carry `prefix`, and removes those. */
export async function teardown(prefix: string): Promise<void> {
  await waitFor(`the processes of ${prefix} to end`, async () => {
    const pids = await processesOf(prefix);
    if (pids.includes(process.pid)) throw new Error('a lab cannot be taken down from inside: leave its shell first');
    for (const pid of pids) unlessGone(() => process.kill(pid, 'SIGKILL'));
    // Under cgroup version 1, a paused container's processes die only once they are thawed.
    for (const cgroup of cgroupsOf(prefix))
      unlessGone(() => writeFileSync(join(cgroup, 'freezer.state'), 'THAWED', { flag: 'r+' }));
    return pids.length === 0;
  });
  await waitFor(`the cgroups of ${prefix} to empty`, () => {
    try {
      for (const cgroup of cgroupsOf(prefix)) unlessGone(() => rmdirSync(cgroup));
      return true;
    } catch (error) {
      if (hasCode(error, 'EBUSY')) return false;
      throw error;
    }
  });
  for (const name of namespacesOf(prefix)) await output(['ip', 'netns', 'delete', name]);
}
