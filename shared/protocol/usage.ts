import { z } from 'zod';
import type { Call } from './call.ts';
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
