import type { DockerApi } from './api.ts';
import type { Owner } from './engine.ts';
import { identityOf, ownerFilter } from './labels.ts';
import { listContainers } from './lookups.ts';

export interface RunningContainer {
  name: string;
  service: string;
  /** The volumes and host paths that it can write to. */
  data: string[];
}

/** The node's tasks that run now, by name. */
export async function runningContainers(api: DockerApi, owner: Owner): Promise<RunningContainer[]> {
  const all = await listContainers(api, { label: ownerFilter(owner), status: ['running', 'paused', 'restarting'] });
  const tasks = all.flatMap(({ Names, Labels, Mounts }) => {
    const name = Names.map((each) => each.slice(1)).find((each) => identityOf(each, Labels, owner));
    const written = Mounts.filter(({ RW, Source, Destination }) => RW && Source && Destination !== '/etc/resolv.conf');
    const data = written.map(({ Name, Source }) => (Name ? `the volume ${Name}` : Source));
    return name ? { name, service: Labels['berth.service'] ?? '', data } : [];
  });
  return tasks.sort((a, b) => (a.name < b.name ? -1 : 1));
}
