// The API's bodies for snapshots.
import { z } from 'zod';
import { MoveView } from './volumes.ts';

const WithoutNul = z.string().regex(/^[^\0]*$/, 'it must not have a NUL character');

/** Without `repository`, only the schedule is changed. */
export const SnapshotSetupRequest = z.strictObject({
  repository: z.string().min(1).max(4096).optional(),
  password: WithoutNul.min(1).max(65_536).optional(),
  /** restic's variables for that kind of repository, such as `AWS_ACCESS_KEY_ID`. */
  environment: z.record(z.string().max(255), WithoutNul.max(65_536)).optional(),
  /** A cron pattern, for the services that have none of their own. Left out: as it was, or 03:00. */
  schedule: z.string().max(255).optional(),
});

export const SnapshotSetup = z.object({
  /** A password in its URL is hidden. */
  repository: z.string(),
  schedule: z.string(),
  timezone: z.string(),
  /** The request created the repository. */
  isNew: z.boolean().optional(),
});

/** The data of some services on one node as of one instant, or else the cluster's own state. */
export const SnapshotView = z.object({
  /** The same for all that one run saved. */
  id: z.string(),
  kind: z.enum(['data', 'cluster']),
  time: z.string(),
  cluster: z.string(),
  node: z.string().nullable(),
  stacks: z.array(z.string()),
  services: z.array(z.string()),
  bytes: z.number(),
  /** How long the writers were paused or stopped. */
  pausedMs: z.number(),
  /** Each volume or folder, with the snapshot and the file that restic has it in. */
  files: z.array(z.object({ data: z.string(), resticId: z.string(), file: z.string() })),
});

export const NotCovered = z.object({ service: z.string(), data: z.string(), reason: z.string() });

/** A service's newest snapshot. If its replicas have data of their own, it is the oldest of their newest. */
export const ServiceSnapshots = z.object({
  service: z.string(),
  stack: z.string(),
  id: z.string().nullable(),
  time: z.string().nullable(),
  ageMs: z.number().nullable(),
  bytes: z.number().nullable(),
  pausedMs: z.number().nullable(),
  nextAt: z.string().nullable(),
  /** Why the latest attempt failed, or that one is overdue. */
  problem: z.string().nullable(),
});

export const SnapshotList = z.object({
  setup: SnapshotSetup.nullable(),
  services: z.array(ServiceSnapshots),
  notCovered: z.array(NotCovered),
  /** Oldest first. */
  snapshots: z.array(SnapshotView),
  /** Why the repository can't be read. `services` then has what the manager remembers. */
  error: z.string().nullable(),
  warnings: z.array(z.string()),
});

export const SnapshotRestoreRequest = z.strictObject({
  /** A stack or a service. */
  of: z.string(),
  id: z.string().max(64).optional(),
  /** Takes the newest snapshot that is no later. */
  atMs: z.number().min(0).max(8.64e15).optional(),
  node: z.string().optional(),
});

/** Work on the repository. Only the manager that does it knows of it, until that stops. */
export const SnapshotRun = z.object({
  id: z.string(),
  kind: z.enum(['create', 'check', 'restore']),
  state: z.enum(['running', 'done', 'failed']),
  /** What it is doing or waiting for, and how many bytes of that have been transferred. */
  step: z.string().nullable(),
  stepBytes: z.number(),
  /** What it has saved, or is restoring. */
  snapshots: z.array(SnapshotView),
  notCovered: z.array(NotCovered),
  /** A restore ends by beginning these moves, which put its copies in place. */
  moves: z.array(MoveView),
  errors: z.array(z.string()),
  warnings: z.array(z.string()),
});

export type SnapshotSetupRequest = z.infer<typeof SnapshotSetupRequest>;
export type SnapshotSetup = z.infer<typeof SnapshotSetup>;
export type SnapshotView = z.infer<typeof SnapshotView>;
export type NotCovered = z.infer<typeof NotCovered>;
export type ServiceSnapshots = z.infer<typeof ServiceSnapshots>;
export type SnapshotList = z.infer<typeof SnapshotList>;
export type SnapshotRestoreRequest = z.infer<typeof SnapshotRestoreRequest>;
export type SnapshotRun = z.infer<typeof SnapshotRun>;
