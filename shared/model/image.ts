import { z } from 'zod';

/** How a node gets the image. Left out: it pulls one that it lacks. */
export const ImageSource = z.object({ pullPolicy: z.enum(['always', 'never']).optional() });

/** What a deploy sends beside its services. */
export const RegistryLogins = z.record(z.string(), z.object({}));

export type ImageSource = z.infer<typeof ImageSource>;
export type RegistryLogins = z.infer<typeof RegistryLogins>;
