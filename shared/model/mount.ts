import { z } from 'zod';
import { CsiMount } from './csi.ts';
import { Bytes, Text } from './values.ts';

export const Mount = z.discriminatedUnion('type', [
  z.object({
    type: z.literal('volume'),
    /** The engine's name for it, such as `demo_data`. Left out: anonymous. */
    source: z.string().optional(),
    target: z.string(),
    readOnly: z.boolean().optional(),
    noCopy: z.boolean().optional(),
    /** Only this folder or file of the volume. */
    subpath: z.string().optional(),
    /** The volume must exist already. Berth never creates it. */
    external: z.boolean().optional(),
    driver: z.string().optional(),
    driverOptions: Text.optional(),
    labels: Text.optional(),
  }),
  z.object({
    type: z.literal('bind'),
    source: z.string(),
    target: z.string(),
    readOnly: z.boolean().optional(),
    createHostPath: z.boolean().optional(),
    propagation: z.string().optional(),
    /** Whether mounts below the source are included, and made read-only with it. Left out: the engine's default. */
    recursive: z.enum(['disabled', 'writable', 'readonly']).optional(),
    selinux: z.enum(['z', 'Z']).optional(),
  }),
  z.object({
    type: z.literal('tmpfs'),
    target: z.string(),
    readOnly: z.boolean().optional(),
    sizeBytes: Bytes.optional(),
    mode: z.int().nonnegative().optional(),
    /** The kernel's other options, such as `exec` and `uid=1000`. */
    options: z.array(z.string()).optional(),
  }),
  /**
   * A folder that the agent's config file offers under the name `source`. The manager turns it into a bind for the
   * agent.
   */
  z.object({
    type: z.literal('host-volume'),
    source: z.string(),
    target: z.string(),
    readOnly: z.boolean().optional(),
  }),
  CsiMount,
]);

export type Mount = z.infer<typeof Mount>;
