import { z } from 'zod';

export const MANAGER_JOIN_PATH = '/v1/managers/join';

/** The cluster's keys. A standby needs them, and the store doesn't hold them. */
export const ManagerKeys = z.object({ caKey: z.string(), caCert: z.string(), sealingKey: z.string() });

export const ManagerView = z.object({
  addresses: z.array(z.string()),
  role: z.enum(['leader', 'standby', 'down']),
  version: z.string(),
});

export const HEALTH_PATH = '/health';

/** Anyone may ask for a manager's health, so the answer gives no cause. */
export const Health = z.object({ status: z.enum(['ok', 'failing']), role: z.enum(['leader', 'standby']) });

export type Health = z.infer<typeof Health>;
export type ManagerKeys = z.infer<typeof ManagerKeys>;
export type ManagerView = z.infer<typeof ManagerView>;
