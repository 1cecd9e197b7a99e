import { z } from 'zod';
import { Id } from '../model/names.ts';

// What a node remembers of the moves of its volumes. A manager that was restored, or is of a new cluster, goes by this.

export const MARKS_SINCE = '0.7.0';

/** On a volume that a move made. Its value is the move's id. */
export const COPY_LABEL = 'berth.copy';

/** A move is still writing this volume, or was cut short, and no task has been let near it. */
export const UnfinishedMark = z.object({ role: z.literal('unfinished'), copyId: Id, clusterId: Id });

/** What the latest move, or `--use-original`, made of a volume on one node. */
export const MoveMark = z.object({
  /** `original`: a move left it behind. `superseded`: it was given up. No task may mount either. */
  role: z.enum(['live', 'original', 'superseded']),
  /** The name of the node at the move's other end. */
  peer: z.string().max(255).optional(),
  /** Of two marks of a volume, the later counts. */
  atMs: z.coerce.number(),
});

export const VolumeMark = z.union([UnfinishedMark, MoveMark]);

export type MoveMark = z.infer<typeof MoveMark>;
export type VolumeMark = z.infer<typeof VolumeMark>;
