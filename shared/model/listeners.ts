import { z } from 'zod';

/** The manager stores every task's ports, so a program that listens on thousands has only some of them counted. */
export const MAX_LISTENERS = 64;

/** A port inside a container, such as `80/tcp`. */
export const ContainerPort = z.string().max(16);

/** The ports on which a container takes connections from other hosts. */
export const Listeners = z.object({
  ports: z.array(ContainerPort).max(MAX_LISTENERS),
  /** How long after the container's start the last of them was seen to open. */
  afterMs: z.int().nonnegative().optional(),
});

export type Listeners = z.infer<typeof Listeners>;
