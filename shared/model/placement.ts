import { z } from 'zod';

export const DEFAULT_PRIORITY = 50;

const Scope = z.enum(['service', 'stack']);

/** Where a task may run. Changing it replaces only the tasks that no longer fit. */
export const Placement = z.object({
  constraints: z.array(z.string().max(2000)).max(100).optional(),
  /** The labels or facts to spread tasks over, as in Swarm's placement preferences. The first matters most. */
  spreadOver: z.array(z.string()).max(10).optional(),
  strategy: z.enum(['spread', 'binpack']).optional(),
  maxReplicasPerNode: z.int().positive().optional(),
  /** `OS[/ARCH[/VARIANT]]`. Left out: the container's `platform`, or else `imagePlatforms`. */
  platforms: z.array(z.string()).optional(),
  /** The platforms that the image's manifest lists. The manager fills them in. */
  imagePlatforms: z.array(z.string()).optional(),
  distinctHosts: Scope.optional(),
  distinctProperty: z
    .array(z.object({ key: z.string(), limit: z.int().positive(), scope: Scope }))
    .max(10)
    .optional(),
  /** `near` and `awayFrom` hold full service names. */
  near: z.array(z.string()).max(100).optional(),
  awayFrom: z.array(z.string()).max(100).optional(),
  /** The node that has the project's folder, for a service that binds a path in that folder. */
  projectNodeId: z.string().max(64).optional(),
  /** `x-berth.sticky: false` on the service: its data doesn't pin it to a node. */
  sticky: z.literal(false).optional(),
  /** The volumes and host volumes that have `sticky: false`, by their mounts' `source`. */
  looseVolumes: z.array(z.string()).optional(),
  /** `x-berth.sticky` on single mounts, by target. It overrides `sticky` and `looseVolumes`. */
  stickyMounts: z.record(z.string(), z.boolean()).optional(),
  /** The targets of the mounts that several containers of one program may write to at once. */
  multiWriter: z.array(z.string()).optional(),
  /**
   * The service's Compose GPU requests name no driver. Their name is `nvidia/gpu` all the same, but AMD's GPUs serve
   * them where Docker would use those.
   */
  allowsAmdGpus: z.literal(true).optional(),
  /** When a node loses capacity, the task with the lowest priority is evicted first. Left out: `DEFAULT_PRIORITY`. */
  priority: z.int().optional(),
  /** What becomes of a task whose node is lost. Left out: `wait` for the one writer of shared storage, else `replace`. */
  onDisconnect: z.enum(['replace', 'wait', 'stop']).optional(),
});

export type Placement = z.infer<typeof Placement>;
