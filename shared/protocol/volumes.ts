import { z } from 'zod';
import { Id } from '../model/names.ts';
import { Text } from '../model/values.ts';
import { Writer } from '../model/writers.ts';
import type { Call } from './call.ts';
import { MARKS_SINCE, MoveMark, VolumeMark } from './volume-marks.ts';

// What managers ask of agents about volumes.

/** What a node's agent found a bound path to be on. */
export const PathStorage = z.object({
  /**
   * - `disk`: a local file system.
   * - `network`: NFS, CIFS and the like, which other nodes can mount too.
   * - `memory`: a tmpfs that someone has mounted. It outlasts a container, and not a reboot.
   * - `system`: /run, /proc and the like, or a socket or a device. It is nobody's data.
   */
  backing: z.enum(['disk', 'network', 'memory', 'system']),
  /** For `network`: the folder's path on the server. Servers go by several names, so that is left out. */
  share: z.string().optional(),
  isFile: z.boolean().optional(),
  /** The disk or share that should hold it is not mounted. */
  isUnmounted: z.boolean().optional(),
});

export type PathStorage = z.infer<typeof PathStorage>;

export const VOLUMES_SINCE = '0.4.0';
export const MAX_INVENTORY_PATHS = 2000;
/** With names of the greatest length, an answer still fits one message. */
export const MAX_INVENTORY_VOLUMES = 5000;

export const MAX_FOREIGN_WRITERS = 200;

export const PathKind = z.enum(['directory', 'other', 'missing']);

export const FoundVolume = z.object({
  name: z.string().max(255),
  driver: z.string().max(255),
  /** Its data is on the node's own disks. */
  isLocal: z.boolean(),
  /** The stack or Compose project that made it. */
  stack: z.string().max(255).optional(),
  /** Compose made it, so all the replicas of its service shared it. */
  isFromCompose: z.boolean().optional(),
  /** Left out: it has something in it, or the agent can't see. */
  isEmpty: z.boolean().optional(),
  /** An agent from before `MARKS_SINCE` has none, and leaves unfinished copies out of its stock. */
  mark: VolumeMark.optional(),
});

/** A writable mount of a running container that is not a task's, from an agent before `STORAGE_FACTS_SINCE`. */
const ForeignMount = z.object({
  container: z.string(),
  /** Its Compose project or Swarm stack. */
  project: z.string().optional(),
  /** Its service there, without the stack's name. */
  service: z.string().optional(),
  /** A volume's name, or a path. */
  source: z.string(),
  target: z.string(),
});

/** A running container that is not one of the node's tasks. */
const ForeignWriter = Writer.extend({ container: z.string() });

/** An anonymous volume of a service that a Compose project, a Swarm stack or a Berth cluster has run on the node. */
const LeftVolume = z.object({
  volume: z.string(),
  /** `STACK_SERVICE`. */
  service: z.string(),
  target: z.string(),
  sinceMs: z.number(),
  /** False: it has no data yet, and its container still runs. */
  isWritten: z.boolean(),
});

const InventoryRequest = z.object({
  /** The anonymous volumes to list too, if they are there. */
  anonymous: z.array(z.string()).optional(),
  paths: z.array(z.string()).max(MAX_INVENTORY_PATHS),
  /** Asks who else writes to the paths or to these volumes, and for the anonymous volumes of a project of that name. */
  stack: z
    .object({
      name: z.string(),
      volumes: z.array(z.string()),
      file: z.string().optional(),
      images: z.record(z.string(), z.string()).optional(),
    })
    .optional(),
});
const InventoryAnswer = z.object({
  /** The named ones, and the anonymous ones that were asked for, left or moved. */
  volumes: z.array(FoundVolume).max(MAX_INVENTORY_VOLUMES),
  /** One for each path that was asked about. Null: it can't be told. */
  paths: z.array(PathKind.nullable()).max(MAX_INVENTORY_PATHS),
  /** The places in `paths` of the folders that have no file in or below them. */
  emptyPaths: z.array(z.int()).max(MAX_INVENTORY_PATHS).optional(),
  /** One for each path. */
  storage: z.array(PathStorage.nullable()).max(MAX_INVENTORY_PATHS).optional(),
  writers: z.array(ForeignWriter).max(MAX_FOREIGN_WRITERS).optional(),
  left: z.array(LeftVolume).max(MAX_INVENTORY_VOLUMES).optional(),
  /** The Compose projects that have run there under the stack's name, or from its first file, wherever that was then. */
  projects: z.array(z.string().max(255)).max(1000).optional(),
  strangers: z.array(ForeignMount).max(MAX_FOREIGN_WRITERS).optional(),
});

export type PathKind = z.infer<typeof PathKind>;
/** `empty` is a directory too. */
export type PathState = PathKind | 'empty';
export type ForeignWriter = z.infer<typeof ForeignWriter>;
export type LeftVolume = z.infer<typeof LeftVolume>;
export type InventoryRequest = z.infer<typeof InventoryRequest>;
export type FoundVolume = z.infer<typeof FoundVolume>;
export type InventoryAnswer = z.infer<typeof InventoryAnswer>;

export const VolumeName = z
  .string()
  .regex(/^[a-zA-Z0-9][\w.-]{1,254}$/, 'a volume name is 2 to 255 letters, digits, ".", "-" and "_"');

function call<Params, Result>(
  name: string,
  params: z.ZodType<Params>,
  result: z.ZodType<Result>,
): Call<Params, Result> {
  return { name: `volumes.${name}`, since: VOLUMES_SINCE, params, result };
}

const Done = z.object({});
const Named = z.object({ volume: VolumeName });

export const TAKE_INVENTORY = call('stock', InventoryRequest, InventoryAnswer);

const TaskVolume = z.object({
  volume: VolumeName,
  stack: z.string(),
  service: z.string(),
  target: z.string(),
  slot: z.string().optional(),
  lineage: z.string().optional(),
  sinceMs: z.number().optional(),
  isWritten: z.boolean().optional(),
});

export type TaskVolume = z.infer<typeof TaskVolume>;

/** The anonymous volumes that tasks have had. */
export const LIST_ANONYMOUS = call('anonymous', Done, z.array(TaskVolume));

export const CREATE_VOLUME = call(
  'create',
  Named.extend({ driver: z.string().optional(), options: Text.optional(), labels: Text.optional() }),
  Done,
);

/** The stopped containers of tasks that are not in `liveTaskIds` go with it. */
export const REMOVE_VOLUME = call(
  'remove',
  Named.extend({ liveTaskIds: z.array(Id) }),
  z.object({ wasThere: z.boolean() }),
);

export const Examination = z.object({
  /** Left out: there is no such volume. */
  found: z.object({ driver: z.string(), hasOptions: z.boolean(), labels: Text }).optional(),
  /** The running containers that mount it. */
  running: z.array(z.object({ name: z.string(), isTask: z.boolean() })),
  /** The agent can use the method `files`. */
  reachesFiles: z.boolean(),
});

export const EXAMINE_VOLUME = call('examine', Named, Examination);

/** `files`: GNU tar on the volume's folder. `engine`: Docker's archive API, which any agent can use, and keeps less. */
export const CopyMethod = z.enum(['files', 'engine']);

const Reading = Named.extend({ method: CopyMethod });
const Copy = Named.extend({ copyId: Id });

export const TreeDigest = z.object({
  /** Of names, kinds, contents, links, owners and modes. */
  tree: z.string(),
  /** Of times and extended attributes, which not every file system can hold. */
  extras: z.string(),
});

export const SEND_VOLUME = call('send', Reading.extend({ transfer: Id }), Done);
/** Replaces an unfinished try with the same `copyId`, and nothing else. */
export const RECEIVE_COPY = call('receive', Copy.extend({ method: CopyMethod, transfer: Id, labels: Text }), Done);
export const DIGEST_VOLUME = call('digest', Reading, TreeDigest);
/** Flushes a verified copy to disk, and lets tasks mount it. */
export const SEAL_COPY = call('seal', Copy, Done);
/** Refused for a copy that was sealed, but only since `MARKS_SINCE`. */
export const DISCARD_COPY = call('discard', Copy, Done);
export const MARK_VOLUME = { ...call('mark', Named.extend({ mark: MoveMark }), Done), since: MARKS_SINCE };

export function transferPath(transfer: string): string {
  return `/v1/node/volume-transfers/${transfer}`;
}

export type Examination = z.infer<typeof Examination>;
export type CopyMethod = z.infer<typeof CopyMethod>;
export type TreeDigest = z.infer<typeof TreeDigest>;
