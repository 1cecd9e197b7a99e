import { z } from 'zod';

export const DEFAULT_PRIORITY = 50;

const Scope = z.enum(['service', 'stack']);

/** Where a task may run. A change here spares the tasks that still fit. */
export const Placement = z.object({
  constraints: z.array(z.string().max(2000)).max(100).optional(),
  /** Targets to spread over, the outermost first. */
  spreadOver: z.array(z.string()).max(10).optional(),
  strategy: z.enum(['spread', 'binpack']).optional(),
  maxReplicasPerNode: z.int().positive().optional(),
  /** `OS[/ARCH[/VARIANT]]`. Left out: the container's `platform`, or else `imagePlatforms`. */
  platforms: z.array(z.string()).optional(),
  /** What the image's manifest lists. The manager fills it in. */
  imagePlatforms: z.array(z.string()).optional(),
  distinctHosts: Scope.optional(),
  distinctProperty: z
    .array(z.object({ key: z.string(), limit: z.int().positive(), scope: Scope }))
    .max(10)
    .optional(),
  /** Full service names. */
  near: z.array(z.string()).max(100).optional(),
  awayFrom: z.array(z.string()).max(100).optional(),
  /** The id of the one node that has the project's folder, from which the service binds something. */
  projectNodeId: z.string().max(64).optional(),
  /** Nothing that it writes holds it on a node. */
  sticky: z.literal(false).optional(),
  /** The same for single volumes and host volumes, by their mounts' `source`. */
  looseVolumes: z.array(z.string()).optional(),
  /** By a mount's target. It goes before the two above. */
  stickyMounts: z.record(z.string(), z.boolean()).optional(),
  /** The targets of the mounts that several containers of one program may write to at once. */
  multiWriter: z.array(z.string()).optional(),
  /** When a node shrinks, the lowest goes first. Left out: `DEFAULT_PRIORITY`. */
  priority: z.int().optional(),
  /** What becomes of a task whose node is lost. Left out: `wait` for the one writer of shared storage, else `replace`. */
  onDisconnect: z.enum(['replace', 'wait', 'stop']).optional(),
});

export type Placement = z.infer<typeof Placement>;
