// A service's settings for copies of its data: `x-berth.snapshot` and `x-berth.standby`.
import { z } from 'zod';

export const DEFAULT_MAX_PAUSE_MS = 30_000;
export const DEFAULT_EVERY_MS = 60_000;
export const DEFAULT_MAX_LAG_MS = 900_000;

const Span = z
  .number()
  .min(1000)
  .max(365 * 86_400_000);
const MaxPause = z.number().min(1000).max(3_600_000);
const Kept = z.int().min(0).max(10_000).optional();

/**
 * A name, which matches at any depth, or a path from the top of a mount. `*` and `?` match within a name, and a slash at
 * the end matches only folders.
 */
export const ExcludePattern = z
  .string()
  .max(1024)
  .regex(
    /^(?!.*\*\*)(?!.*\/\/)(?!(.*\/)?\.\.?(\/|$))(?!\/$)[^[\]\\\0\n]+$/,
    'write a name or a path below the mount, with * or ? but not **, [, ] or ..',
  );

export const SnapshotConfig = z.object({
  /** A cron pattern. Left out: the cluster's. */
  schedule: z.string().max(255).optional(),
  keep: z.object({ last: Kept, hourly: Kept, daily: Kept, weekly: Kept, monthly: Kept, yearly: Kept }).optional(),
  /** What happens to the writers during the last pass. Left out: `pause`. */
  method: z.enum(['pause', 'stop', 'live']).optional(),
  maxPauseMs: MaxPause.optional(),
  /** A command that runs in the service's container first. */
  before: z.array(z.string()).min(1).optional(),
  exclude: z.array(ExcludePattern).max(100).optional(),
  /** A folder that holds more is left out. */
  maxFolderBytes: z.number().positive().optional(),
});

export const StandbyConfig = z.object({
  everyMs: Span.optional(),
  /** Left out: `manual`. */
  failover: z.enum(['manual', 'auto']).optional(),
  maxLagMs: Span.optional(),
  maxPauseMs: MaxPause.optional(),
});

export type SnapshotConfig = z.infer<typeof SnapshotConfig>;
export type StandbyConfig = z.infer<typeof StandbyConfig>;
