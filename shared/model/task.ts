import { z } from 'zod';
import { ContainerDetails } from './container-details.ts';
import { Id } from './names.ts';
import { TaskNetwork } from './network.ts';
import { ContainerSpec } from './spec.ts';
import { TASK_STATES } from './task-state.ts';

export const MAX_REASON_LENGTH = 1000;
/** How a task's reason starts while its end waits for that. */
export const UNRELEASED = "it has stopped, and what it held can't be released";
/** How a task's reason starts while its agent won't start it, for the sake of its data. It goes on trying. */
export const HELD_FOR_DATA = 'not started, to protect its data';
export const MAX_ANONYMOUS_TARGETS = 50;

/**
 * What the manager wants of a task. It only moves forwards.
 * - `ready`: get the image, but create nothing. The task that this one replaces may still be running.
 * - `running`
 * - `shutdown`: stop the container, and keep it for its logs. It is removed when the task leaves the node's set.
 */
export const Desired = z.enum(['ready', 'running', 'shutdown']);

/** A task as its agent is given it. Its container never has to be made anew, whatever changes here. */
export const Assignment = z.object({
  id: Id,
  stack: z.string(),
  /** The full name, `STACK_SERVICE`. */
  service: z.string(),
  /** A replica number, or the node's id for a global service. */
  slot: z.string(),
  desired: Desired,
  /** With the scheduler's choices filled in: no port range, host volume or device request is left. */
  container: ContainerSpec,
  network: TaskNetwork.optional(),
  /** Nobody can replace it, so an agent that starts and reaches no manager brings it back from its own disk. */
  irreplaceable: z.boolean().optional(),
  /** The agent stops it when no manager has been heard for `welcome.fenceAfterMs`, and starts it again if it is still wanted. */
  fenced: z.boolean().optional(),
  /** The mounts whose data must not go missing. What the agent has seen under one `pin` has to be there at every later start. */
  pinned: z
    .array(
      z.object({
        target: z.string(),
        /** The one that the user knows it by. */
        name: z.string(),
        pin: z.string(),
        /** It was there before this agent could see it. */
        wasSeen: z.boolean().optional(),
        /** The same, and it is taken to have had files. */
        wasFull: z.boolean().optional(),
        /** The user has given up what was there before this `pin`. */
        mayBeEmpty: z.boolean().optional(),
      }),
    )
    .optional(),
  /** The targets of the mounts that a twin of the task may write to as well. */
  multiWriter: z.array(z.string()).optional(),
  /** Differs between a service and a removed one of the same name, whose anonymous volumes it doesn't get. */
  lineage: z.string().optional(),
  /** The NVIDIA GPUs and MIG slices that it was given, by UUID. */
  gpus: z
    .object({
      ids: z.array(z.string()),
      capabilities: z.array(z.string()),
      options: z.record(z.string(), z.string()).optional(),
    })
    .optional(),
});

export const BoundPort = z.object({
  target: z.int(),
  published: z.int(),
  protocol: z.string().max(8),
  /** The host address that it is bound to. Left out: every address. */
  hostIp: z.string().max(64).optional(),
});

/** All that an agent knows of a task now. Each report stands for itself: what it leaves out no longer holds. */
export const TaskReport = z.object({
  id: Id,
  /**
   * - `assigned`: the image is being fetched, or the task is only wanted `ready`.
   * - `starting`: the container is being created, or runs and has not yet passed its health check.
   * - `running`: it has run, healthy. It stays so through restarts in place; `up` tells the present.
   * - `complete`, `failed`: it exited, with 0 or not, and its restart policy is done with it.
   * - `rejected`: it could not be pulled, created or started.
   * - `shutdown`: it was stopped, or never started, as asked.
   */
  state: z.enum(TASK_STATES),
  /** The image is on the node. */
  prepared: z.boolean().optional(),
  /** The container has been started, whatever has become of it since. Agents before 0.4.0 don't say. */
  started: z.boolean().optional(),
  /** The container is running now, and healthy if it has a check. */
  up: z.boolean().optional(),
  /** The container runs on the cluster network, and has not been up since it started. Agents before 0.7.0 don't say. */
  awaitsHealth: z.boolean().optional(),
  /** The container is running now, and the engine calls it unhealthy. Agents before 0.7.0 don't say. */
  unhealthy: z.boolean().optional(),
  /** Restarts in place, ever. */
  restarts: z.int().nonnegative().optional(),
  /** Exits in a row that led to a restart. A run that lasts resets it. */
  crashes: z.int().nonnegative().optional(),
  exitCode: z.int().optional(),
  /** Why it is not up, for the user. */
  reason: z.string().max(MAX_REASON_LENGTH).optional(),
  containerId: z.string().max(128).optional(),
  ports: z.array(BoundPort).optional(),
  /** Once its container has run. Agents before 0.7.0 don't say. */
  details: ContainerDetails.optional(),
  /** Where its container can write to an anonymous volume, those of the image's `VOLUME` included. */
  anonymous: z.array(z.string().max(4096)).max(MAX_ANONYMOUS_TARGETS).optional(),
  /** Those of them that are its own, and not from `volumes_from`. Agents before 0.7.0 don't say. */
  volumes: z
    .array(z.object({ name: z.string().max(64), target: z.string().max(4096), isWritten: z.boolean() }))
    .max(MAX_ANONYMOUS_TARGETS)
    .optional(),
});

export type Desired = z.infer<typeof Desired>;
export type Assignment = z.infer<typeof Assignment>;
export type BoundPort = z.infer<typeof BoundPort>;
export type TaskReport = z.infer<typeof TaskReport>;
