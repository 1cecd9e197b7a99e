import { z } from 'zod';
import { Id, Text } from '../model/values.ts';
import { Writer } from '../model/writers.ts';
import { callsOf } from './call.ts';
import { SINCE } from './gates.ts';
import { FolderMark, MoveMark, VolumeMark } from './volume-marks.ts';

// What managers ask of agents about volumes.

/** The kind of file system that holds a bound path on a node. */
export const PathStorage = z.object({
  /**
   * - `disk`: a local file system.
   * - `network`: NFS, CIFS and the like, which other nodes can mount too.
   * - `memory`: a tmpfs that someone has mounted. It outlasts a container, and not a reboot.
   * - `system`: /run, /proc and the like, or a socket or a device. It is nobody's data.
   */
  backing: z.enum(['disk', 'network', 'memory', 'system']),
  /**
   * For `network`: the folder's path on the server. The server's name is left out, since one server can have several.
   */
  share: z.string().optional(),
  isFile: z.boolean().optional(),
  /** The disk or share that should hold the path is not mounted. */
  isUnmounted: z.boolean().optional(),
});

export type PathStorage = z.infer<typeof PathStorage>;

export const MAX_INVENTORY_PATHS = 2000;
/** An answer with this many volumes fits one message, even with the longest names. */
export const MAX_INVENTORY_VOLUMES = 5000;

export const MAX_FOREIGN_WRITERS = 200;

export const PathKind = z.enum(['directory', 'other', 'missing']);

export const FoundVolume = z.object({
  name: z.string().max(255),
  driver: z.string().max(255),
  /** The volume's data is on the node's own disks. */
  isLocal: z.boolean(),
  /** The stack or Compose project that made it. */
  stack: z.string().max(255).optional(),
  /** Compose created the volume, so all the replicas of its service shared it. */
  isFromCompose: z.boolean().optional(),
  /** Left out if the volume has files, or if the agent can't see into it. */
  isEmpty: z.boolean().optional(),
  /** An agent older than `SINCE.volumeMarks` sends no marks, and leaves unfinished copies out of its inventory. */
  mark: VolumeMark.optional(),
});

/**
 * A writable mount of a running container that is not a task. Only agents older than `SINCE.storageFacts` send these.
 */
const ForeignMount = z.object({
  container: z.string(),
  /** Its Compose project or Swarm stack. */
  project: z.string().optional(),
  /** The container's service in that project, without the project's name. */
  service: z.string().optional(),
  /** A volume's name, or a path. */
  source: z.string(),
  target: z.string(),
});

/** A running container that is not one of the node's tasks. */
const ForeignWriter = Writer.extend({ container: z.string() });

/** An anonymous volume that a Compose project, a Swarm stack or a Berth cluster left on the node. */
const LeftVolume = z.object({
  volume: z.string(),
  /** `STACK_SERVICE`. */
  service: z.string(),
  target: z.string(),
  sinceMs: z.number(),
  /** False if the volume has no data yet and its container still runs. */
  isWritten: z.boolean(),
  /** The name of a running container that has the volume, and is not one of the node's tasks. */
  foreignWriter: z.string().optional(),
});

const InventoryRequest = z.object({
  /** The anonymous volumes to list too, if they are there. */
  anonymous: z.array(z.string()).optional(),
  paths: z.array(z.string()).max(MAX_INVENTORY_PATHS),
  /**
   * Asks which other containers write to `paths` or to these volumes, and which anonymous volumes a project of this
   * name left.
   */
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
  /** The named volumes, and the anonymous ones that were asked for, left behind or moved. */
  volumes: z.array(FoundVolume).max(MAX_INVENTORY_VOLUMES),
  /** One entry for each requested path, or null where the agent can't tell. */
  paths: z.array(PathKind.nullable()).max(MAX_INVENTORY_PATHS),
  /** The indexes in `paths` of the folders that have no file in or below them. */
  emptyPaths: z.array(z.int()).max(MAX_INVENTORY_PATHS).optional(),
  /** One entry for each requested path. */
  storage: z.array(PathStorage.nullable()).max(MAX_INVENTORY_PATHS).optional(),
  /** The marks of the requested paths, and of the host volumes. Sent since `SINCE.folderMarks`. */
  folders: z
    .array(FolderMark)
    .max(2 * MAX_INVENTORY_PATHS)
    .optional(),
  writers: z.array(ForeignWriter).max(MAX_FOREIGN_WRITERS).optional(),
  left: z.array(LeftVolume).max(MAX_INVENTORY_VOLUMES).optional(),
  /**
   * The Compose projects that have run on the node under the stack's name or from its first file, even if that has
   * moved.
   */
  projects: z.array(z.string().max(255)).max(1000).optional(),
  /** Foreign containers' mounts. The field keeps the name that 0.6.0 agents send. */
  strangers: z.array(ForeignMount).max(MAX_FOREIGN_WRITERS).optional(),
});

export type PathKind = z.infer<typeof PathKind>;
/** `empty` is a directory with no file in or below it. */
export type PathState = PathKind | 'empty';
export type ForeignWriter = z.infer<typeof ForeignWriter>;
export type LeftVolume = z.infer<typeof LeftVolume>;
export type InventoryRequest = z.infer<typeof InventoryRequest>;
export type FoundVolume = z.infer<typeof FoundVolume>;
export type InventoryAnswer = z.infer<typeof InventoryAnswer>;

export const VolumeName = z
  .string()
  .regex(/^[a-zA-Z0-9][\w.-]{1,254}$/, 'a volume name is 2 to 255 letters, digits, ".", "-" and "_"');

const call = callsOf('volumes', SINCE.volumes);

const Done = z.object({});
const Named = z.object({ volume: VolumeName });

/** Lists a node's volumes and checks its bound paths. The call keeps the name that 0.6.0 agents know. */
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

/** Lists the anonymous volumes that the node's tasks have had. */
export const LIST_ANONYMOUS = call('anonymous', Done, z.array(TaskVolume));

export const CREATE_VOLUME = call(
  'create',
  Named.extend({ driver: z.string().optional(), options: Text.optional(), labels: Text.optional() }),
  Done,
);

/** Removes a volume, with the stopped containers that mount it, except those of the tasks in `liveTaskIds`. */
export const REMOVE_VOLUME = call(
  'remove',
  Named.extend({ liveTaskIds: z.array(Id) }),
  z.object({ wasThere: z.boolean() }),
);

export const Examination = z.object({
  /** Left out if the node has no such volume. */
  found: z.object({ driver: z.string(), hasOptions: z.boolean(), labels: Text }).optional(),
  /** The running containers that mount it. */
  running: z.array(z.object({ name: z.string(), isTask: z.boolean() })),
  /** The agent can use the method `files`. */
  reachesFiles: z.boolean(),
});

export const EXAMINE_VOLUME = call('examine', Named, Examination);

/**
 * How a volume is copied. `files` runs GNU tar on its folder. `engine` uses Docker's archive API, which works for any
 * agent but keeps less metadata.
 */
export const CopyMethod = z.enum(['files', 'engine']);

const Reading = Named.extend({ method: CopyMethod });
const Copy = Named.extend({ copyId: Id });

export const TreeDigest = z.object({
  /** A digest of the names, file types, contents, links, owners and modes. */
  tree: z.string(),
  /** A digest of the times and extended attributes, which not every file system can hold. */
  extras: z.string(),
});

export const SEND_VOLUME = call('send', Reading.extend({ transfer: Id }), Done);
/**
 * Receives a copy into a new volume. The only volume that it may overwrite is an unfinished copy with the same
 * `copyId`.
 */
export const RECEIVE_COPY = call('receive', Copy.extend({ method: CopyMethod, transfer: Id, labels: Text }), Done);
export const DIGEST_VOLUME = call('digest', Reading, TreeDigest);
/** Flushes a verified copy to disk, and lets tasks mount it. The call's released name is `seal`. */
export const FINISH_COPY = call('seal', Copy, Done);
/** Deletes an unfinished copy. Agents of `SINCE.volumeMarks` or later refuse to delete a finished one. */
export const DISCARD_COPY = call('discard', Copy, Done);
export const MARK_VOLUME = { ...call('mark', Named.extend({ mark: MoveMark }), Done), since: SINCE.volumeMarks };
/** Names the old copies whose files have changed since they were given the mark of time `atMs`. */
export const FIND_CHANGED_COPIES = {
  ...call(
    'find-changed-copies',
    z.object({ copies: z.array(z.object({ name: z.string().max(4096), atMs: z.number() })) }),
    z.object({
      changed: z.array(z.string()),
      /** The copies that the agent can't read, or not in time. Agents before 0.16.0 don't say. */
      unread: z.array(z.string()).optional(),
    }),
  ),
  since: SINCE.changedCopies,
};

export function transferPath(transfer: string): string {
  return `/v1/node/volume-transfers/${transfer}`;
}

export type Examination = z.infer<typeof Examination>;
export type CopyMethod = z.infer<typeof CopyMethod>;
export type TreeDigest = z.infer<typeof TreeDigest>;
