import { z } from 'zod';

/** A secret or a config, as a container gets it. */
export const FileMount = z.object({ kind: z.enum(['secret', 'config']), name: z.string(), target: z.string() });

/** What a deploy sends beside its services. */
export const FileContents = z.record(z.string(), z.string());

export type FileMount = z.infer<typeof FileMount>;
export type FileContents = z.infer<typeof FileContents>;
