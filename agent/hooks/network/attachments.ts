import { chmod, mkdir, readdir, readFile, rm, writeFile } from 'node:fs/promises';
import { isIP } from 'node:net';
import { join, resolve } from 'node:path';
import type { Settings } from '../../../shared/model/settings.ts';
import type { Assignment, TaskReport } from '../../../shared/model/task.ts';
import { Id } from '../../../shared/model/values.ts';
import { removeIfEmpty } from '../../../shared/util/fs.ts';
import type { ContainerView } from '../../docker/engine.ts';
import { ifThere, textOf } from '../../util/host-files.ts';
import { type ResolverConfig, resolverConfig } from './kernel/host.ts';
import { DOCKER_NETWORK } from './layout.ts';

const RESOLV_CONF = '/etc/resolv.conf';

/**
 * The resolv.conf that Docker would write, except for the server. A value with white space in it is dropped, because it
 * could add a line to the file.
 */
export function resolverFile(gateway: string, { dnsSearch, dnsOptions }: Settings, host: ResolverConfig): string {
  const words = (values: string[]): string[] => values.filter((value) => /^\S+$/.test(value) && value !== '.');
  const search = words(dnsSearch?.length ? dnsSearch : host.search);
  const given = words(dnsOptions?.length ? dnsOptions : host.options.filter((each) => !each.startsWith('ndots:')));
  // Without ndots:0, a name such as `db` would be tried in each search domain first.
  const options = given.some((each) => each.startsWith('ndots:')) ? given : [...given, 'ndots:0'];
  return `nameserver ${gateway}\n${search.length > 0 ? `search ${search.join(' ')}\n` : ''}options ${options.join(' ')}\n`;
}

/**
 * Returns the task with the cluster's bridge added. Docker's resolver answers for the name and `hostname` of every
 * container on the bridge, whatever its stack. So the task gets a resolv.conf that bypasses Docker's resolver, unless
 * it needs that resolver for a node-local network.
 */
export function attached(task: Assignment, gateway: string, file: string | undefined): Assignment {
  const { networks = [], mounts = [], settings } = task.container;
  const bridge = { name: DOCKER_NETWORK, aliases: [], external: true, ipv4Address: task.network?.address };
  // The task asks these servers itself, because the host may have no route to a node-local network such as a macvlan.
  const nearby = networks.length > 0 ? (settings?.dns ?? []).filter((server) => isIP(server)).slice(0, 2) : [];
  const bypasses = file !== undefined && networks.length === 0 && !mounts.some(({ target }) => target === RESOLV_CONF);
  const container: Assignment['container'] = {
    ...task.container,
    networks: [bridge, ...networks],
    settings: { ...settings, dns: [gateway, ...nearby] },
    mounts: bypasses ? [...mounts, { type: 'bind', source: file, target: RESOLV_CONF, selinux: 'z' }] : mounts,
  };
  return { ...task, container };
}

/** The tasks that are attached to the cluster's bridge. Each has a resolv.conf in the agent's folder. */
export class Attachments {
  readonly taskIds = new Set<string>();
  private readonly folder: string;

  constructor(agentFolder: string) {
    this.folder = resolve(agentFolder, 'resolvers');
  }

  async load(): Promise<void> {
    for (const id of (await ifThere(readdir(this.folder))) ?? []) {
      // Only files that look like the agent's count. Otherwise a user's file here would be removed as a stopped task's.
      const text = await readFile(join(this.folder, id), 'utf8').catch(() => undefined);
      if (Id.safeParse(id).success && (text === '' || text?.startsWith('nameserver '))) this.taskIds.add(id);
    }
  }

  async attach(task: Assignment, gateway: string, canBindFiles: boolean): Promise<Assignment> {
    const file = join(this.folder, task.id);
    this.taskIds.add(task.id);
    const text = resolverFile(gateway, task.container.settings ?? {}, resolverConfig());
    // A start follows the container's creation, which has written the file already.
    if (textOf(file) !== text) {
      await mkdir(this.folder, { recursive: true });
      await writeFile(file, text);
    }
    // The container's user must be able to read the file, whatever the agent's umask is.
    await chmod(file, 0o644);
    return attached(task, gateway, canBindFiles ? file : undefined);
  }

  async release(taskId: string): Promise<void> {
    await rm(join(this.folder, taskId), { force: true, recursive: true });
    this.taskIds.delete(taskId);
  }

  async clear(): Promise<void> {
    for (const id of [...this.taskIds]) await this.release(id);
    await removeIfEmpty(this.folder);
  }
}

/**
 * Marks the reports of containers that haven't been up since they started. Such a container may be sent connections,
 * unlike one that was up and is now unhealthy and due to be restarted.
 */
export class FirstHealth {
  /** For each task, the start time of the last run of its container that has been up. */
  private readonly upStarts = new Map<string, string | undefined>();

  amend(report: TaskReport, container: ContainerView | undefined): TaskReport {
    if (container?.status !== 'running') return report;
    if (report.up) this.upStarts.set(report.id, container.startedAt);
    const hasBeenUp = this.upStarts.has(report.id) && this.upStarts.get(report.id) === container.startedAt;
    return hasBeenUp ? report : { ...report, awaitsHealth: true };
  }

  forget(taskId: string): void {
    this.upStarts.delete(taskId);
  }
}
