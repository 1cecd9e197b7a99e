import { z } from 'zod';

/** A volume that was moved after the backup, or may have been. */
export const MovedVolume = z.object({
  volume: z.string(),
  /** The node with the copy that went live. Null if that can't be told. */
  newer: z.string().nullable(),
  /** The nodes with the other copies, which are kept. */
  others: z.array(z.string()),
  /** True: the volume's services go to the newer copy. False: they wait for the user to choose. */
  isFollowed: z.boolean(),
  /** The node of the volume's standby, if it has not answered and may have taken over. */
  unheardStandby: z.string().optional(),
  /** That node has answered, but its agent is too old to say what became of a folder. */
  isStandbyTooOld: z.boolean().optional(),
});

/** How the nodes differ from a backup that was restored and has yet to be confirmed. */
export const RestoreStatus = z.object({
  /** Null if nothing waits to be confirmed. */
  backupTakenAt: z.string().nullable(),
  nodes: z.array(
    z.object({
      name: z.string(),
      /** The node has reported its containers. */
      heard: z.boolean(),
      /** Containers that the backup doesn't know, and that confirming stops. An older agent gives task ids. */
      newer: z.array(z.string()),
      /** Tasks of the backup that the node doesn't run, and that confirming starts again. */
      gone: z.array(z.string()),
    }),
  ),
  volumes: z.array(MovedVolume).optional(),
  /** The services that confirming makes wait for a node that has not been heard, since their data may be there. */
  waiting: z.array(z.object({ service: z.string(), node: z.string() })).optional(),
});

export type MovedVolume = z.infer<typeof MovedVolume>;
export type RestoreStatus = z.infer<typeof RestoreStatus>;
