import { z } from 'zod';
import { Device, Platform } from '../model/node.ts';
import { NodeView, ServiceView, TaskView, TokenKind } from './schemas.ts';
import { OutdatedImage } from './stacks.ts';

// What `GET /v1/overview` sends: the cluster in brief, and then only what changes.

export const OverviewDevice = Device.pick({ id: true, vendor: true, type: true, model: true, healthy: true }).extend({
  memoryBytes: z.number().nullable(),
  /** All of the device's memory, if one task has it exclusively. */
  reservedBytes: z.number(),
  tasks: z.int(),
});

export const OverviewNode = NodeView.omit({ fingerprint: true, network: true, hostname: true }).extend({
  /** What tasks may reserve. */
  cpus: z.number().nullable(),
  memoryBytes: z.number().nullable(),
  platform: Platform.nullable(),
  cpuModel: z.string().nullable(),
  /** Why the node's Docker can't be reached, if it can't. */
  engineError: z.string().nullable(),
  /** Why the node is off the cluster network, or which of its links there are broken or plain. */
  networkProblem: z.string().nullable(),
  hasBrokenPath: z.boolean(),
  devices: z.array(OverviewDevice),
});

export const OverviewService = ServiceView.extend({
  /** What the last check for newer images found, if anything. */
  newerImage: OutdatedImage.nullable(),
  /** How many of the `running` slots are on the current spec. */
  updated: z.int(),
});

/**
 * A task's state, simplified for the dashboard.
 * - `pending`: it has no node.
 * - `waiting`: it has a node, and waits for its turn in an update or for another service.
 * - `failing`: it has failed, keeps exiting, is unhealthy, or replaces tasks that could not be started.
 * - `unknown`: its node is not answering, or lacks a task that a restored backup has.
 */
export const Condition = z.enum([
  'running',
  'starting',
  'waiting',
  'pending',
  'failing',
  'unknown',
  'stopping',
  'complete',
]);

/** A task that is wanted, or has yet to stop. */
export const OverviewTask = TaskView.pick({ id: true, service: true, slot: true, node: true, restarts: true }).extend({
  condition: Condition,
  /**
   * Left out while the task is pending or waiting: that reason depends on the rest of the cluster, and `why` gives it.
   */
  reason: z.string().optional(),
  /** The task runs an earlier spec than its service now has. */
  earlier: z.boolean().optional(),
});

/** One line of the stream. Each record replaces the earlier record of its name. A task's name is its id. */
export const OverviewLine = z.object({
  /** Only on the first line: the client's token, and the manager's version. */
  session: z.object({ token: z.string(), kind: TokenKind, version: z.string() }).optional(),
  nodes: z.array(OverviewNode),
  services: z.array(OverviewService),
  tasks: z.array(OverviewTask),
  /** This may name records that were never sent. */
  removed: z.object({ nodes: z.array(z.string()), services: z.array(z.string()), tasks: z.array(z.string()) }),
  /** The sequence of the latest event. */
  lastEvent: z.int(),
  /** The next line is part of the same update. */
  more: z.boolean(),
});

export type OverviewDevice = z.infer<typeof OverviewDevice>;
export type OverviewNode = z.infer<typeof OverviewNode>;
export type OverviewService = z.infer<typeof OverviewService>;
export type Condition = z.infer<typeof Condition>;
export type OverviewTask = z.infer<typeof OverviewTask>;
export type OverviewLine = z.infer<typeof OverviewLine>;
