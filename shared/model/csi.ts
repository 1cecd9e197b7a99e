import { z } from 'zod';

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
  target: z.string(),
  readOnly: z.boolean().optional(),
});

/** A plugin on a node, by its name. */
export const CsiFact = z.object({ healthy: z.boolean(), maxVolumes: z.int().nonnegative().optional() });

export type CsiMount = z.infer<typeof CsiMount>;
