import { z } from 'zod';
import { Id } from '../model/values.ts';

// Marks are what a node remembers about the moves of its volumes. A restored manager, or the manager of a new cluster,
// relies on them to tell the live copy from a stale one.

/** The label on a volume that a move created. Its value is the move's id. */
export const COPY_LABEL = 'berth.copy';

/** A move is still writing this volume, or was interrupted. No task has mounted it. */
export const UnfinishedMark = z.object({ role: z.literal('unfinished'), copyId: Id, clusterId: Id });

/** What the latest move, or `--use-original`, made of a volume on one node. */
export const MoveMark = z.object({
  /** `original`: a move left it behind. `superseded`: it was given up. No task may mount either. */
  role: z.enum(['live', 'original', 'superseded']),
  /** The name of the node at the move's other end. */
  peer: z.string().max(255).optional(),
  /** When a volume has two marks, the later one counts. */
  atMs: z.coerce.number(),
});

export const VolumeMark = z.union([UnfinishedMark, MoveMark]);

/** The mark of a path, or of `host-volume:NAME`. */
export const FolderMark = z.object({
  name: z.string().max(4096),
  mark: MoveMark,
  /** The original or superseded folder has no file in or below it. */
  isEmpty: z.boolean().optional(),
  /** The folder that was marked has been deleted, or its disk is not mounted. Another folder may have its path. */
  isGone: z.boolean().optional(),
});

export type FolderMark = z.infer<typeof FolderMark>;
export type MoveMark = z.infer<typeof MoveMark>;
export type VolumeMark = z.infer<typeof VolumeMark>;
