import { z } from 'zod';
import { ContainerDetails } from './container-details.ts';
import { ContainerPort, Listeners } from './listeners.ts';
import { TaskNetwork } from './network.ts';
import { ContainerSpec } from './spec.ts';
import { TASK_STATES } from './task-state.ts';
import { Id } from './values.ts';

export const MAX_REASON_LENGTH = 1000;
/** Starts the reason of a stopped task whose CSI volume, CNI network or the like can't be released yet. */
export const UNRELEASED = "it has stopped, and what it held can't be released";
export const MAX_ANONYMOUS_TARGETS = 50;

/**
 * What the manager wants of a task. It only moves forwards.
 * - `ready`: get the image, but create nothing. The task that this one replaces may still be running.
 * - `running`
 * - `shutdown`: stop the container, and keep it for its logs. It is removed when the task leaves the node's set.
 */
export const Desired = z.enum(['ready', 'running', 'shutdown']);

const Cells = z.int().min(1).max(65_535);
export const TerminalSize = z.object({ rows: Cells, columns: Cells });

/** The streams of a one-off container, which its agent starts only once a client is attached to them. */
export const Attach = z.object({
  stdin: z.boolean().optional(),
  tty: z.boolean().optional(),
  size: TerminalSize.optional(),
});

/** `address` is the standby's node, and `from` this node's address on the same network. */
export const TaskLease = z.object({ id: Id, address: z.string(), from: z.string().optional() });

/** A task as its agent receives it. A later assignment of the same task never requires a new container. */
export const Assignment = z.object({
  id: Id,
  stack: z.string(),
  /** The full name, `STACK_SERVICE`. */
  service: z.string(),
  /** A replica number, or the node's id for a global service. */
  slot: z.string(),
  desired: Desired,
  /** The spec with the scheduler's choices filled in, so no port range, host volume or device request is left. */
  container: ContainerSpec,
  network: TaskNetwork.optional(),
  /**
   * No other node can take the task over, so an agent that boots and reaches no manager starts it from its saved copy.
   */
  irreplaceable: z.boolean().optional(),
  /**
   * `on_disconnect: stop`. The agent stops the task after `welcome.fenceAfterMs` without a manager, and starts it again
   * if it is still wanted.
   */
  fenced: z.boolean().optional(),
  /** The task's data has a standby, so the task runs only under this lease. */
  lease: TaskLease.optional(),
  /**
   * The mounts whose data must not go missing. Once the agent has seen data under a `pin`, it refuses a start without
   * it.
   */
  pinned: z
    .array(
      z.object({
        target: z.string(),
        /** The volume's name or the path, for messages. */
        name: z.string(),
        pin: z.string(),
        /** The volume or folder existed before this agent could see it. */
        wasSeen: z.boolean().optional(),
        /** As `wasSeen`, and it is assumed to have held files. */
        wasFull: z.boolean().optional(),
        /** The user has given up the data that was there before this `pin`. */
        mayBeEmpty: z.boolean().optional(),
      }),
    )
    .optional(),
  /** The targets of the mounts that another container of the same program may write to as well. */
  multiWriter: z.array(z.string()).optional(),
  /** Tells a service from a removed one of the same name, so that it doesn't inherit that one's anonymous volumes. */
  lineage: z.string().optional(),
  /** The ports that the Compose file publishes, or names in Traefik's labels. */
  declaredPorts: z.array(ContainerPort).optional(),
  /** What the service's tasks have listened on. Without a health check, the task is not up until it does too. */
  expectedListeners: Listeners.optional(),
  /** Set for the one-off container of `berth run`. */
  attach: Attach.optional(),
  /** The NVIDIA GPUs and MIG slices that the task was given, by UUID. */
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

/** Everything that an agent knows of a task. A report replaces the last one whole, so a lost report does no harm. */
export const TaskReport = z.object({
  id: Id,
  /**
   * - `assigned`: the image is being fetched, or the task is only wanted `ready`.
   * - `starting`: the container is being created, or runs and has not yet passed its health check or opened its ports.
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
  /** The container is running now, and is healthy or, with no health check, listens on the ports expected of it. */
  up: z.boolean().optional(),
  /** The container runs on the cluster network, and has not been up since it started. Agents before 0.7.0 don't say. */
  awaitsHealth: z.boolean().optional(),
  /** What the container listened on when it was last up. Agents before 0.8.0 don't say. */
  listening: Listeners.optional(),
  /** The task is up with no health check, and has started so recently that it may yet open its first port. */
  awaitsListener: z.boolean().optional(),
  /** The container is running now, and the engine calls it unhealthy. Agents before 0.7.0 don't say. */
  unhealthy: z.boolean().optional(),
  /** How often the agent has restarted the container, in all. */
  restarts: z.int().nonnegative().optional(),
  /** How many exits in a row led to a restart. A run that lasts long enough resets the count. */
  crashes: z.int().nonnegative().optional(),
  exitCode: z.int().optional(),
  /** Why the task is not up, in words for the user. */
  reason: z.string().max(MAX_REASON_LENGTH).optional(),
  containerId: z.string().max(128).optional(),
  ports: z.array(BoundPort).optional(),
  /** Sent once the container has run. Agents before 0.7.0 don't send it. */
  details: ContainerDetails.optional(),
  /** The targets of the container's writable anonymous volumes, including those from the image's `VOLUME`. */
  anonymous: z.array(z.string().max(4096)).max(MAX_ANONYMOUS_TARGETS).optional(),
  /** The anonymous volumes that are the task's own, not from `volumes_from`. Agents before 0.7.0 don't send them. */
  volumes: z
    .array(z.object({ name: z.string().max(64), target: z.string().max(4096), isWritten: z.boolean() }))
    .max(MAX_ANONYMOUS_TARGETS)
    .optional(),
});

export type TerminalSize = z.infer<typeof TerminalSize>;
export type TaskLease = z.infer<typeof TaskLease>;
export type Attach = z.infer<typeof Attach>;
export type Desired = z.infer<typeof Desired>;
export type Assignment = z.infer<typeof Assignment>;
export type BoundPort = z.infer<typeof BoundPort>;
export type TaskReport = z.infer<typeof TaskReport>;

/** The reason of a one-off task whose container has been made and may start. */
export const AWAITS_CLIENT = 'waiting for its client';
