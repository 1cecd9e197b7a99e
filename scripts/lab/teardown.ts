import { existsSync, readdirSync, readFileSync, rmdirSync } from 'node:fs';
import { join } from 'node:path';
import { hasCode } from '../../shared/util/fs.ts';
import { output, waitFor } from '../process.ts';
import { thaw } from './freezer.ts';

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
async function processesIn(namespaces: string[], topCgroup: string): Promise<number[]> {
  const lists = await Promise.all(namespaces.map((name) => output(['ip', 'netns', 'pids', name])));
  const contained = cgroupsOf(topCgroup).map((cgroup) =>
    unlessGone(() => readFileSync(`${cgroup}/cgroup.procs`, 'utf8')),
  );
  return [...withDescendants([...lists, ...contained].flatMap((list) => pidsIn(list)))];
}

export function processesOf(prefix: string): Promise<number[]> {
  return processesIn(namespacesOf(prefix), prefix);
}

/** Kills every process of one host, containers included, but for `spared`. All are stopped first, so none sees another die. */
export async function killHost(prefix: string, host: string, spared: number): Promise<void> {
  const cgroup = `${prefix}/${host}`;
  await waitFor(`the processes of ${host} to end`, async () => {
    const pids = (await processesIn([`${prefix}.${host}`], cgroup)).filter((pid) => pid !== spared);
    for (const signal of ['SIGSTOP', 'SIGKILL']) for (const pid of pids) unlessGone(() => process.kill(pid, signal));
    unlessGone(() => thaw(cgroup));
    return pids.length === 0;
  });
}

/** Ends every process in the namespaces and cgroups that carry `prefix`, and removes those. */
export async function teardown(prefix: string): Promise<void> {
  await waitFor(`the processes of ${prefix} to end`, async () => {
    const pids = await processesOf(prefix);
    if (pids.includes(process.pid)) throw new Error('a lab cannot be taken down from inside: leave its shell first');
    for (const pid of pids) unlessGone(() => process.kill(pid, 'SIGKILL'));
    unlessGone(() => thaw(prefix));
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
