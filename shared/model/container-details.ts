import { z } from 'zod';

/** The manager stores every task's details, so these limits keep an image from making them large. */
export const DETAIL_LIMITS = { labelCharacters: 16 * 1024, exposedPorts: 100, networks: 32 };

/** The facts about a container that the Swarm API shows and only the node's engine knows. */
export const ContainerDetails = z.object({
  imageId: z.string().max(128),
  /** The labels that come from its image. */
  labels: z.record(z.string(), z.string()).optional(),
  /** From its image's `EXPOSE` and the file's `expose`, as `80/tcp`. The lowest come first. */
  exposed: z.array(z.string().max(16)).max(DETAIL_LIMITS.exposedPorts).optional(),
  /** The container's addresses on the node's own Docker networks. */
  addresses: z
    .array(z.object({ network: z.string(), address: z.string().max(64), prefix: z.int() }))
    .max(DETAIL_LIMITS.networks)
    .optional(),
  /** Left out: it has no health check, or isn't running. */
  health: z.enum(['starting', 'healthy', 'unhealthy']).optional(),
});

export type ContainerDetails = z.infer<typeof ContainerDetails>;
