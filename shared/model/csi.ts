import { z } from 'zod';
import { Text } from './values.ts';

export const MAX_PROBLEM_LENGTH = 800;

export const CSI_ACCESS_MODES = [
  'single-node-writer',
  'single-node-reader-only',
  'single-node-single-writer',
  'single-node-multi-writer',
  'multi-node-reader-only',
  'multi-node-single-writer',
  'multi-node-multi-writer',
] as const;

export const CsiMount = z.object({
  type: z.literal('csi'),
  plugin: z.string(),
  volumeId: z.string(),
  accessMode: z.enum(CSI_ACCESS_MODES),
  fsType: z.string().optional(),
  mountFlags: z.array(z.string()).optional(),
  /** What the plugin gave as `volume_context` when the volume was made. */
  context: Text.optional(),
  target: z.string(),
  readOnly: z.boolean().optional(),
});

/** What a fingerprint says about one CSI plugin on a node. */
export const CsiFact = z.object({
  healthy: z.boolean(),
  maxVolumes: z.int().nonnegative().optional(),
  /** Why the plugin is unhealthy. */
  problem: z.string().max(MAX_PROBLEM_LENGTH).optional(),
});

export type CsiMount = z.infer<typeof CsiMount>;
export type CsiFact = z.infer<typeof CsiFact>;

export function hasOneWriter(mode: CsiMount['accessMode']): boolean {
  return mode.endsWith('single-writer') || mode === 'single-node-writer';
}

/** Whether the access mode keeps other nodes from mounting the volume until this node has released it. */
export function isExclusive({ accessMode, readOnly }: CsiMount): boolean {
  return accessMode.startsWith('single-node') || (hasOneWriter(accessMode) && !readOnly);
}
