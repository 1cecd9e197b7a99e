import { z } from 'zod';

/** What is passed to the engine as it is, and plays no part in placing a task. */
export const Settings = z.object({
  dns: z.array(z.string()).optional(),
  dnsSearch: z.array(z.string()).optional(),
  dnsOptions: z.array(z.string()).optional(),
  containerName: z.string().optional(),
});

/** What the container shares with that of another service on its node. Each is a full service name. */
export const Shares = z.object({
  network: z.string().optional(),
  pid: z.string().optional(),
  ipc: z.string().optional(),
  volumesFrom: z.array(z.object({ service: z.string(), readOnly: z.boolean().optional() })).optional(),
});

export type Settings = z.infer<typeof Settings>;
export type Shares = z.infer<typeof Shares>;
