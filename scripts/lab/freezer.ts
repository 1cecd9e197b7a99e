// The cgroups that an agent has frozen, for the last pass of a copy. `prefix` is a lab's, or `PREFIX/HOST` for one host.
import { existsSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

const V1 = { top: '/sys/fs/cgroup/freezer', file: 'freezer.state', thawed: 'THAWED' };
const V2 = { top: '/sys/fs/cgroup', file: 'cgroup.freeze', thawed: '0' };
const { top, file, thawed } = existsSync(V1.top) ? V1 : V2;

function frozenBelow(cgroup: string): string[] {
  try {
    if (readFileSync(join(cgroup, file), 'utf8').trim() !== thawed) return [cgroup];
    const children = readdirSync(cgroup, { withFileTypes: true }).filter((entry) => entry.isDirectory());
    return children.flatMap(({ name }) => frozenBelow(join(cgroup, name)));
  } catch {
    // The cgroup has gone.
    return [];
  }
}

export function frozenCgroupsOf(prefix: string): string[] {
  return frozenBelow(join(top, prefix));
}

/** Under cgroup v1, a frozen process outlives even SIGKILL. */
export function thaw(prefix: string): void {
  for (const cgroup of frozenCgroupsOf(prefix)) writeFileSync(join(cgroup, file), thawed);
}
