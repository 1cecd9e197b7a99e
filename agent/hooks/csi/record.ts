import { z } from 'zod';
import { CsiMount } from '../../../shared/model/csi.ts';
import { sha256 } from '../../../shared/util/canonical.ts';
import { Traits } from './traits.ts';

/** `unsure` is saved before a step and before its reverse. Left out: there is nothing to undo. */
const Progress = z.enum(['unsure', 'done']).optional();

/** A volume as the Compose file has it, apart from any one mount of it. */
export const Definition = CsiMount.omit({ type: true, target: true, readOnly: true });

/** One volume on this node. It has no secret, and all else that undoing it takes. */
export const VolumeRecord = z.object({
  definition: Definition,
  traits: Traits,
  socket: z.string(),
  controllerSocket: z.string().optional(),
  folder: z.string(),
  attached: Progress,
  publishContext: z.record(z.string(), z.string()).optional(),
  staged: Progress,
  /** By the name of the target in `folder`. */
  published: z.record(z.string(), Progress),
  /** By task. */
  users: z.record(z.string(), z.object({ target: z.string(), writes: z.boolean() })),
});

export type Progress = z.infer<typeof Progress>;
export type Definition = z.infer<typeof Definition>;
export type VolumeRecord = z.infer<typeof VolumeRecord>;

/** A volume's id may hold anything, and a plugin need take no path longer than 128 bytes. */
export function keyOf({ plugin, volumeId }: Definition): string {
  return sha256(`${plugin} ${volumeId}`).slice(0, 24);
}

/** The mode that the plugin is told. */
export function modeOf({ definition: { accessMode }, traits }: VolumeRecord): CsiMount['accessMode'] {
  const isNewer = accessMode === 'single-node-single-writer' || accessMode === 'single-node-multi-writer';
  return isNewer && !traits.countsWriters ? 'single-node-writer' : accessMode;
}

/** In the other modes a plugin refuses a second target, so the node's tasks share one. */
export function hasTargetPerTask(record: VolumeRecord): boolean {
  return modeOf(record).startsWith('multi-node') || modeOf(record) === 'single-node-multi-writer';
}
