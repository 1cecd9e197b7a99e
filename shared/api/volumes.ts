// The API's bodies for volumes and their moves.
import { z } from 'zod';
import { Text } from '../model/values.ts';
import { VolumeName } from '../protocol/volumes.ts';

/** One volume on one node. */
export const VolumeView = z.object({
  name: z.string(),
  /** The node's name, or its id if the node was removed. */
  node: z.string(),
  /** Unless the node is `connected`, the volume is shown as it was last seen. */
  nodeState: z.enum(['connected', 'away', 'removed']),
  driver: z.string(),
  /** The volume's data is on the node's own disks. */
  local: z.boolean(),
  stack: z.string().nullable(),
  /**
   * - `original`: what a move left behind.
   * - `superseded`: data that was given up for another copy, as by a restore or a failover.
   * - `standby`: the copies that a standby needs, on either of its nodes.
   * - `copy`: a move's target, until the move is done or the copy is discarded.
   * - `missing`: a service is pinned to it, and the node no longer has it.
   */
  state: z.enum(['present', 'moving', 'original', 'superseded', 'copy', 'missing', 'standby']),
  movingTo: z.string().nullable(),
  /** Services with a task on the node that mounts it. */
  usedBy: z.array(z.string()),
  pinned: z.array(z.string()),
  /** For an anonymous volume: its service, and where that mounts it. */
  anonymous: z.object({ service: z.string(), target: z.string() }).nullable(),
});

export const VolumeRequest = z.object({
  name: VolumeName,
  node: z.string().optional(),
  driver: z.string().min(1).max(255).optional(),
  options: Text.optional(),
  labels: Text.optional(),
});

export const VolumeChange = z.object({ name: z.string(), nodes: z.array(z.string()), warnings: z.array(z.string()) });

export const MoveRequest = z.object({
  to: z.string(),
  from: z.string().optional(),
  /** Copy nothing, and go back to the original that an earlier move left on `to`. */
  useOriginal: z.boolean().optional(),
});

/** `name` is a volume's, a host volume's, or a bound path. */
export const UnpinRequest = z.object({ name: z.string().min(1).max(4096), node: z.string().optional() });

/** A `snapshot` moves nothing. It only stops the services for its last pass, under `method: stop`. */
export const MoveKind = z.enum(['move', 'failover', 'restore', 'snapshot']);

export const MoveView = z.object({
  id: z.string(),
  /** Left out of a move that ended under 0.6.0. */
  kind: MoveKind.optional(),
  /** The volume that was named, and the others that its services need on the same node. */
  volumes: z.array(z.string()),
  from: z.string(),
  to: z.string(),
  services: z.array(z.string()),
  state: z.enum(['stopping', 'waiting', 'copying', 'verifying', 'moved', 'undone']),
  copiedBytes: z.number(),
  /** What the move waits for, or why it was undone. */
  reason: z.string().nullable(),
  warnings: z.array(z.string()),
  /** The data that was replaced or left behind, and is kept. `name` is the volume or path that now has it. */
  kept: z.array(z.object({ name: z.string(), node: z.string(), state: z.enum(['original', 'superseded']) })).optional(),
});

/** What is being done with a service's data. */
export const ServiceMove = z.object({
  kind: MoveKind,
  from: z.string(),
  to: z.string(),
  /** The service runs only while it is `copying`. */
  step: z.enum(['copying', 'stopping', 'placing']),
});

export const StandbyView = z.object({
  /** The node that keeps the copy. */
  node: z.string().nullable(),
  failover: z.enum(['manual', 'auto']),
  /** The instant of the last whole copy, and how long ago that was. */
  asOf: z.string().nullable(),
  lagMs: z.number().nullable(),
  maxLagMs: z.number(),
  /** How long the last copy paused the service, and how much it sent. */
  pausedMs: z.number().nullable(),
  sentBytes: z.number().nullable(),
  problem: z.string().nullable(),
});

export type MoveKind = z.infer<typeof MoveKind>;
export type ServiceMove = z.infer<typeof ServiceMove>;
export type StandbyView = z.infer<typeof StandbyView>;
export type VolumeView = z.infer<typeof VolumeView>;
export type VolumeRequest = z.infer<typeof VolumeRequest>;
export type VolumeChange = z.infer<typeof VolumeChange>;
export type MoveRequest = z.infer<typeof MoveRequest>;
export type UnpinRequest = z.infer<typeof UnpinRequest>;
export type MoveView = z.infer<typeof MoveView>;
