import { z } from 'zod';
import type { Call } from './call.ts';
import { callsOf } from './call.ts';
import { SINCE } from './gates.ts';

export const MAX_GPUS = 256;

const Gpu = z.object({ id: z.string(), vendor: z.string() });

export const DeviceUsage = z.object({
  /** The device's id in the fingerprint. */
  id: z.string().max(256),
  memoryBytes: z.number().nonnegative().optional(),
  /** From 0 to 1. */
  busy: z.number().min(0).max(1).optional(),
});

/** What a whole host is using, including programs that aren't Berth's. It is read on request, and never stored. */
export const Usage = z.object({
  /** Busy CPUs, as an average since the last reading. */
  cpus: z.number().nonnegative(),
  totalCpus: z.number().nonnegative(),
  /** Memory in use, not counting caches that the kernel could reclaim. */
  memoryBytes: z.number().nonnegative(),
  totalMemoryBytes: z.number().nonnegative(),
  devices: z.array(DeviceUsage).max(MAX_GPUS),
});

/** `GET /v1/usage` lists these. A node that is away, slow or has an older agent is left out. */
export const NodeUsage = Usage.extend({ node: z.string() });

export type Gpu = z.infer<typeof Gpu>;
export type DeviceUsage = z.infer<typeof DeviceUsage>;
export type Usage = z.infer<typeof Usage>;
export type NodeUsage = z.infer<typeof NodeUsage>;

export const READ_USAGE: Call<{ gpus: Gpu[] }, Usage> = {
  name: 'usage',
  since: SINCE.usage,
  params: z.object({ gpus: z.array(Gpu).max(MAX_GPUS) }),
  result: Usage,
};

const Amount = z.number().nonnegative().nullable();

/** What one task uses. A figure is null if the node can't measure it. Totals count from the container's start. */
export const TaskUsage = z.object({
  task: z.string().max(64),
  /** Busy CPUs, as an average since the last reading. */
  cpus: Amount,
  cpuSeconds: Amount,
  /** As in `docker stats`: without the file cache that has not been used lately. */
  memoryBytes: Amount,
  /** The host's memory, if the task has no limit. */
  memoryLimitBytes: Amount,
  networkReceivedBytes: Amount,
  networkSentBytes: Amount,
  diskReadBytes: Amount,
  diskWrittenBytes: Amount,
  processes: Amount,
});

/** A row of `berth stats`. `reason` says why its figures are null, if all are. */
export const TaskStats = TaskUsage.extend({
  stack: z.string(),
  service: z.string(),
  slot: z.union([z.int(), z.string()]),
  node: z.string(),
  reason: z.string().nullable(),
});

/** One file system, named by the first path on it that was asked about. `freeBytes` leaves out root's reserve. */
export const DiskUsage = z.object({ path: z.string().max(4096), usedBytes: z.number(), freeBytes: z.number() });

export type TaskUsage = z.infer<typeof TaskUsage>;
export type TaskStats = z.infer<typeof TaskStats>;
export type DiskUsage = z.infer<typeof DiskUsage>;

export const MAX_DISK_PATHS = 200;

const call = callsOf('usage', SINCE.stats);
export const READ_TASK_USAGE = call('tasks', z.object({}), z.array(TaskUsage).max(10_000));
/** Asks about the disks of Docker, of the agent, and of these paths. */
export const READ_DISKS = call(
  'disks',
  z.array(z.string()).max(MAX_DISK_PATHS),
  z.array(DiskUsage).max(MAX_DISK_PATHS + 2),
);
