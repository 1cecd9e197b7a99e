// Measures what each task uses, from the engine's statistics of its container.
import type Docker from 'dockerode';
import type { TaskUsage } from '../../shared/protocol/usage.ts';
import { pause } from '../../shared/util/wait.ts';
import { identityOf, ownerFilter } from '../docker/labels.ts';
import { nameOf } from '../docker/views.ts';
import type { HostContext } from '../hooks/context.ts';

/** Limits on the time that CPU usage is averaged over. */
const MIN_SPAN_MS = 500;
const MAX_SPAN_MS = 120_000;
const READS_AT_ONCE = 64;

/** The engine leaves out, or gives as null, whatever the kernel doesn't count. */
interface Stats {
  read: string;
  cpu_stats?: { cpu_usage?: { total_usage?: number } };
  memory_stats?: { usage?: number; limit?: number; stats?: { total_inactive_file?: number; inactive_file?: number } };
  pids_stats?: { current?: number } | undefined;
  networks?: Record<string, { rx_bytes: number; tx_bytes: number }>;
  blkio_stats?: { io_service_bytes_recursive?: { op: string; value: number }[] | null } | undefined;
}

function sumOf(amounts: number[] | undefined): number | null {
  return amounts?.reduce((sum, amount) => sum + amount, 0) ?? null;
}

/** `before` is an earlier reading of the same container. cgroup v1 and v2 name the cache and the disk's operations differently. */
export function usageOf(task: string, before: Stats, now: Stats): TaskUsage {
  const { usage, limit, stats } = now.memory_stats ?? {};
  const cacheBytes = stats?.total_inactive_file ?? stats?.inactive_file ?? 0;
  const networks = now.networks && Object.values(now.networks);
  const disk = (op: string): number =>
    sumOf(
      now.blkio_stats?.io_service_bytes_recursive?.flatMap((each) => (each.op.toLowerCase() === op ? each.value : [])),
    ) ?? 0;
  const secondsOf = ({ cpu_stats }: Stats): number => (cpu_stats?.cpu_usage?.total_usage ?? 0) / 1e9;
  const cpus = ((secondsOf(now) - secondsOf(before)) * 1000) / (Date.parse(now.read) - Date.parse(before.read));
  return {
    task,
    // The count starts again when the container does.
    cpus: cpus >= 0 && Number.isFinite(cpus) ? Math.round(cpus * 1000) / 1000 : null,
    cpuSeconds: secondsOf(now),
    memoryBytes: usage === undefined ? null : Math.max(0, usage - cacheBytes),
    memoryLimitBytes: limit ?? null,
    networkReceivedBytes: sumOf(networks?.map(({ rx_bytes }) => rx_bytes)),
    networkSentBytes: sumOf(networks?.map(({ tx_bytes }) => tx_bytes)),
    diskReadBytes: disk('read'),
    diskWrittenBytes: disk('write'),
    processes: now.pids_stats?.current ?? null,
  };
}

/** It does no work between requests. */
export class TaskMeter {
  private readonly context: Pick<HostContext, 'docker' | 'owner' | 'clock'>;
  /** By container id. */
  private last = { atMs: Number.NEGATIVE_INFINITY, readings: new Map<string, Stats>() };

  constructor(context: Pick<HostContext, 'docker' | 'owner' | 'clock'>) {
    this.context = context;
  }

  async read(): Promise<TaskUsage[]> {
    const { docker, owner, clock } = this.context;
    const containers = await docker().listContainers({ label: ownerFilter(owner), status: ['running', 'paused'] });
    const before = clock.monotonicMs() - this.last.atMs < MAX_SPAN_MS ? this.last.readings : new Map<string, Stats>();
    const fresh = await this.sample(containers.filter(({ Id }) => !before.has(Id)));
    if (fresh.size > 0) await pause(clock, MIN_SPAN_MS);
    const readings = await this.sample(containers);
    this.last = { atMs: clock.monotonicMs(), readings };
    return containers.flatMap((info) => {
      const [from, to] = [fresh.get(info.Id) ?? before.get(info.Id), readings.get(info.Id)];
      const task = identityOf(nameOf(info), info.Labels, owner)?.taskId;
      return task && from && to ? usageOf(task, from, to) : [];
    });
  }

  private async sample(containers: Docker.ContainerInfo[]): Promise<Map<string, Stats>> {
    const [queue, readings] = [containers.values(), new Map<string, Stats>()];
    const work = async (): Promise<void> => {
      for (const { Id } of queue) {
        // The container may have gone since it was listed.
        const stats = await this.context
          .docker()
          .stats(Id)
          .catch(() => undefined);
        if (stats) readings.set(Id, stats);
      }
    };
    await Promise.all(Array.from({ length: READS_AT_ONCE }, work));
    return readings;
  }
}
