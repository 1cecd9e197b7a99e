// How the leading manager has an agent, a standby manager or its own process upgrade itself.
import type { Readable } from 'node:stream';
import { z } from 'zod';
import { callsOf } from './call.ts';
import { SINCE } from './gates.ts';

export const UpgradeOrder = z.object({
  version: z.string().max(64),
  /** Differs for each run of `berth upgrade`. A daemon tries each attempt only once. */
  attempt: z.string().max(64),
  /** A daemon whose data directory has this copy of the program need not fetch it. */
  programId: z
    .string()
    .regex(/^\w[\w.+-]{0,99}$/)
    .optional(),
  /** How long the new version has to come up. */
  startTimeoutMs: z.number().positive(),
});

export const UpgradeAnswer = z.discriminatedUnion('state', [
  z.object({ state: z.enum(['working', 'done']) }),
  z.object({ state: z.literal('failed'), reason: z.string().max(2000) }),
]);

export type UpgradeOrder = z.infer<typeof UpgradeOrder>;
export type UpgradeAnswer = z.infer<typeof UpgradeAnswer>;

/** The first call begins the upgrade. It is repeated, across the agent's restart, until it is done or has failed. */
export const UPGRADE_AGENT = callsOf('upgrade', SINCE.upgrade)('advance', UpgradeOrder, UpgradeAnswer);

/** Where a standby takes the same call as a POST, with another manager's local token. */
export const UPGRADE_STANDBY_PATH = '/v1/standby/upgrade';

/** A daemon's means to replace its own program. `download` gives the new one, as a gzipped tar stream. */
export interface SelfUpgrade {
  advance(order: UpgradeOrder, download: () => Promise<Readable>): Promise<UpgradeAnswer>;
}
