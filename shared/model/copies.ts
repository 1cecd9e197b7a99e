// A service's settings for copies of its data: `x-berth.snapshot` and `x-berth.standby`.
import { z } from 'zod';
import { formatDuration } from '../util/quantity.ts';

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
  keep: z
    .object({ last: Kept, hourly: Kept, daily: Kept, weekly: Kept, monthly: Kept, yearly: Kept })
    .refine(
      (keep) => Object.values(keep).some(Boolean),
      'this would keep no snapshot; give a count above 0, as in {daily: 7}',
    )
    .optional(),
  /** What happens to the writers during the last pass. Left out: `pause`. */
  method: z.enum(['pause', 'stop', 'live']).optional(),
  maxPauseMs: MaxPause.optional(),
  /** A command that runs in the service's container first. */
  before: z.array(z.string()).min(1).optional(),
  exclude: z.array(ExcludePattern).max(100).optional(),
  /** A folder that holds more is left out. */
  maxFolderBytes: z.number().positive().optional(),
});

export const StandbyConfig = z
  .object({
    everyMs: Span.optional(),
    /** Left out: `manual`. */
    failover: z.enum(['manual', 'auto']).optional(),
    maxLagMs: Span.optional(),
    maxPauseMs: MaxPause.optional(),
  })
  .superRefine(({ failover, everyMs = DEFAULT_EVERY_MS, maxLagMs = DEFAULT_MAX_LAG_MS }, context) => {
    if (failover === 'auto' && everyMs >= maxLagMs)
      context.addIssue(
        `with failover: auto, every (${formatDuration(everyMs)}) must be below max_lag (${formatDuration(maxLagMs)}), or the copy would at times be too old to fail over to`,
      );
  });

/** Why a service of this kind can have no standby. */
export function whyUnfitForStandby({
  mode,
  replicas = 1,
}: {
  mode: string;
  replicas?: number | undefined;
}): string | undefined {
  const kind = mode.endsWith('-job') ? 'is a job' : mode === 'global' ? 'is global' : replicas > 1 && `has ${replicas}`;
  return kind ? `a standby needs a service with one replica, and this one ${kind}` : undefined;
}

export type SnapshotConfig = z.infer<typeof SnapshotConfig>;
export type StandbyConfig = z.infer<typeof StandbyConfig>;
