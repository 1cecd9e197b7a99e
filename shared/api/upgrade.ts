import { z } from 'zod';

export const UpgradeQuery = z.object({
  /** How long each daemon's new version has to come up. */
  startTimeoutMs: z.coerce.number().min(1000).max(3_600_000).default(60_000),
});

/** A manager, by its first address, or a node. */
export const UpgradeMember = z.object({
  kind: z.enum(['manager', 'node']),
  name: z.string(),
  version: z.string(),
  /** One that is `away` is upgraded when it returns. One that is `too-old` can't upgrade itself, and one that is `behind` joined or was put back later. */
  state: z.enum(['done', 'upgrading', 'waiting', 'away', 'too-old', 'behind', 'failed']),
});

export const UpgradeView = z.object({
  version: z.string(),
  /** An upgrade is `done` once no member is `upgrading` or `waiting`. */
  state: z.enum(['running', 'done', 'stopped']),
  error: z.string().nullable(),
  /** The backup that was taken first, on the manager that led then. */
  backup: z.object({ file: z.string(), keyFile: z.string(), manager: z.string() }).nullable(),
  members: z.array(UpgradeMember),
});

export type UpgradeMember = z.infer<typeof UpgradeMember>;
export type UpgradeView = z.infer<typeof UpgradeView>;
