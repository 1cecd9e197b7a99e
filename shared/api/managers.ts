import { z } from 'zod';

export const MANAGER_JOIN_PATH = '/v1/managers/join';

/** What a standby needs and the store doesn't hold. */
export const ManagerKeys = z.object({ caKey: z.string(), caCert: z.string(), sealingKey: z.string() });

export const ManagerView = z.object({
  addresses: z.array(z.string()),
  role: z.enum(['leader', 'standby', 'down']),
  version: z.string(),
});

export type ManagerKeys = z.infer<typeof ManagerKeys>;
export type ManagerView = z.infer<typeof ManagerView>;
