// What managers ask of agents to copy data while it is in use. A copy is made in a staging area, in passes that each
// carry only what has changed. Nothing but PLACE_STAGED writes to data that a task could mount.
import { z } from 'zod';
import { ExcludePattern } from '../model/copies.ts';
import { Id, Text } from '../model/values.ts';
import { callsOf } from './call.ts';
import { SINCE } from './gates.ts';
import { MoveMark } from './volume-marks.ts';

/** A volume's name, an absolute path, or `host-volume:NAME`. */
export const DataName = z
  .string()
  .max(4096)
  .regex(/^([a-zA-Z0-9][\w.-]{1,254}|\/[^\0]+|host-volume:[\w.-]+)$/, "give a volume's name or an absolute path");

const StagingId = z.string().regex(/^[a-zA-Z0-9]{1,64}$/);

/** One volume, folder or file of a copy, as its node measured it. */
export const Source = z.object({
  name: DataName,
  /** The room that it takes on its disk. */
  bytes: z.number(),
  isFile: z.boolean().optional(),
  /** A volume's labels and driver options, with which it is created on another node. */
  labels: Text.optional(),
  options: Text.optional(),
  /** Its services only read it, so a node that has files under that name keeps its own. */
  isReadOnly: z.boolean().optional(),
  exclude: z.array(ExcludePattern).optional(),
});

/** What a copy may take the place of. It is set aside, never deleted. An old copy is one that is marked as left behind. */
export const Replaces = z.enum(['nothing', 'old-copy', 'anything']);

const call = callsOf('staging', SINCE.staging);

const Done = z.object({});
const InStaging = z.object({ stagingId: StagingId });
const Sources = InStaging.extend({ sources: z.array(Source) });
const One = InStaging.extend({ source: Source });

export const Measured = Source.extend({
  /** Why it can't be copied, as when its disk is not mounted. */
  problem: z.string().optional(),
  /** The running containers that write to it and are not this cluster's. */
  foreignWriters: z.array(z.string()).optional(),
});

/** `obstacle` says why the node can't take part in such copies at all. Counting stops soon after `limitBytes`. */
export const MEASURE = call(
  'measure',
  z.object({
    sources: z.array(
      Source.pick({ name: true, exclude: true, isReadOnly: true }).extend({ limitBytes: z.number().optional() }),
    ),
  }),
  z.object({ obstacle: z.string().optional(), sources: z.array(Measured) }),
);

/**
 * Creates a staging area unless it exists, and fails if its disks lack the room. With `replaces` the area is for a copy
 * that will be placed on this node, and the call also fails if PLACE_STAGED would. `versions` say what each source's
 * folder was last sent.
 */
export const OPEN_STAGING = call(
  'open',
  Sources.extend({
    /** Only DISCARD_STAGING removes a standby's area. */
    isStandby: z.boolean().optional(),
    replaces: Replaces.optional(),
  }),
  z.object({ versions: z.array(z.string().nullable()) }),
);

/** Runs a command in a task's container, and fails if the command does. */
export const RUN_BEFORE = call(
  'before',
  z.object({ taskId: Id, command: z.array(z.string()), timeoutMs: z.number() }),
  Done,
);

/**
 * Brings a staging area up to date with the node's own data. With `maxPauseMs`, the last pass is made with the writers
 * paused, so that the copy is of one instant: `afterMs` after the call arrived.
 */
export const STAGE = call(
  'stage',
  Sources.extend({ maxPauseMs: z.number().optional() }),
  z.object({ afterMs: z.number(), pausedMs: z.number() }),
);

/** `staged` is the copy in the staging area. `stopped` is the data itself, and fails if a container writes to it. */
const From = z.enum(['staged', 'running', 'stopped']);
const Duplex = z.object({ upload: Id, download: Id, version: Id });

/** One pass between two nodes. Unless the sender remembers sending `base`, every file's content is compared. */
export const SEND_CHANGES = call(
  'send-changes',
  One.extend({ ...Duplex.shape, from: From, base: z.string().nullable() }),
  Done,
);
export const RECEIVE_CHANGES = call('receive-changes', One.extend(Duplex.shape), Done);

/** Uploads one source as a tar stream. */
export const SEND_ARCHIVE = call('send-archive', One.extend({ transfer: Id, from: From }), Done);
/** Unpacks a tar stream into a staging area, and reads it back to compare it. */
export const RECEIVE_ARCHIVE = call('receive-archive', One.extend({ transfer: Id }), Done);

/** Says that a standby has received a whole copy. The node keeps that copy until it has the next whole one. */
export const KEEP_COPY = call('keep', Sources.extend({ asOfMs: z.number() }), Done);

/** Whether a standby still has a whole copy that is no older than `asOfMs`. A prune of its volumes takes that away. */
export const CHECK_COPY = call('check', Sources.extend({ asOfMs: z.number() }), z.object({ isWhole: z.boolean() }));

/**
 * Makes the staged copy the node's live data. What was there is kept under the name `keptAs`. With `asOfMs` it takes a
 * standby's last whole copy, which must be no older. Once begun it ends even if the manager goes away, and repeating it
 * with the same `moveId` changes nothing.
 */
export const PLACE_STAGED = call(
  'place',
  Sources.extend({ moveId: Id, replaces: Replaces, asOfMs: z.number().optional() }),
  z.object({ kept: z.array(z.object({ name: z.string(), keptAs: z.string() })) }),
);

/** Removes the areas in `ids`, and every area that is neither a standby's nor in `keep`. */
export const DISCARD_STAGING = call('discard', z.object({ ids: z.array(StagingId), keep: z.array(StagingId) }), Done);

/** As MARK_VOLUME, for a path or a host volume. */
export const MARK_FOLDER = call('mark-folder', z.object({ name: DataName, mark: MoveMark }), Done);

export type Source = z.infer<typeof Source>;
export type Measured = z.infer<typeof Measured>;
export type Replaces = z.infer<typeof Replaces>;
export type From = z.infer<typeof From>;
