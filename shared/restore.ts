import { z } from 'zod';

/** How the nodes differ from a backup that was restored and has yet to be confirmed. */
export const RestoreStatus = z.object({
  /** Null if nothing waits to be confirmed. */
  backupTakenAt: z.string().nullable(),
  nodes: z.array(
    z.object({
      name: z.string(),
      /** It has said what it holds. */
      heard: z.boolean(),
      /** Containers that the backup doesn't know, and that confirming stops. An older agent gives task ids. */
      newer: z.array(z.string()),
      /** Tasks of the backup that it no longer has, and that confirming starts again. */
      gone: z.array(z.string()),
    }),
  ),
});

export type RestoreStatus = z.infer<typeof RestoreStatus>;
