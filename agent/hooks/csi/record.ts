// What csi.json records about each volume. The field names are that file's format.
import { z } from 'zod';
import { CsiMount } from '../../../shared/model/csi.ts';
import { sha256 } from '../../../shared/util/canonical.ts';
import { Traits } from './capabilities.ts';

/**
 * How far one step has got. `unsure` is saved before the step or its undoing is tried. Undefined means that there is
 * nothing to undo.
 */
const Progress = z.enum(['unsure', 'done']).optional();

/** A volume as the Compose file defines it, without the settings of any one mount. */
export const Definition = CsiMount.omit({ type: true, target: true, readOnly: true });

/** One volume on this node. It holds all that is needed to unmount and detach the volume, apart from secrets. */
export const VolumeRecord = z.object({
  definition: Definition,
  traits: Traits,
  socket: z.string(),
  controllerSocket: z.string().optional(),
  folder: z.string(),
  attached: Progress,
  publishContext: z.record(z.string(), z.string()).optional(),
  staged: Progress,
  /** By the name of the target path inside `folder`. */
  published: z.record(z.string(), Progress),
  /** The tasks that use the volume, by id. */
  users: z.record(z.string(), z.object({ target: z.string(), writes: z.boolean() })),
});

export type Progress = z.infer<typeof Progress>;
export type Definition = z.infer<typeof Definition>;
export type VolumeRecord = z.infer<typeof VolumeRecord>;

/** A hash, because a volume's id may contain any character, and a plugin may refuse paths longer than 128 bytes. */
export function keyOf({ plugin, volumeId }: Definition): string {
  return sha256(`${plugin} ${volumeId}`).slice(0, 24);
}

/** The access mode to send. A plugin that doesn't know the two newer single-node modes gets the older one. */
export function modeOf({ definition: { accessMode }, traits }: VolumeRecord): CsiMount['accessMode'] {
  const isNewer = accessMode === 'single-node-single-writer' || accessMode === 'single-node-multi-writer';
  return isNewer && !traits.countsWriters ? 'single-node-writer' : accessMode;
}

/** In the other access modes a plugin refuses a second target path, so the node's tasks share one. */
export function hasTargetPerTask(record: VolumeRecord): boolean {
  return modeOf(record).startsWith('multi-node') || modeOf(record) === 'single-node-multi-writer';
}
