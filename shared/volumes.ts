import { z } from 'zod';
import type { Call } from './call.ts';
import { Id } from './model/names.ts';
import { Text } from './model/values.ts';
import { MARKS_SINCE, MoveMark, VolumeMark } from './volume-marks.ts';

// What managers ask of agents about volumes.

export const VOLUMES_SINCE = '0.4.0';
export const MAX_STOCK_PATHS = 2000;
/** With names of the greatest length, an answer still fits one message. */
export const MAX_STOCK_VOLUMES = 5000;

export const MAX_STRANGERS = 200;

export const PathKind = z.enum(['directory', 'other', 'missing']);

export const FoundVolume = z.object({
  name: z.string().max(255),
  driver: z.string().max(255),
  /** Its data is on the node's own disks. */
  isLocal: z.boolean(),
  /** The stack or Compose project that made it. */
  stack: z.string().max(255).optional(),
  /** Left out: it has something in it, or the agent can't see. */
  isEmpty: z.boolean().optional(),
  /** An agent from before `MARKS_SINCE` has none, and leaves unfinished copies out of its stock. */
  mark: VolumeMark.optional(),
});

/** A writable mount of a running container that is not a task's. */
export const Stranger = z.object({
  container: z.string(),
  /** Its Compose project or Swarm stack. */
  project: z.string().optional(),
  /** Its service there, without the stack's name. */
  service: z.string().optional(),
  /** A volume's name, or a path. */
  source: z.string(),
  target: z.string(),
});

const StockRequest = z.object({
  paths: z.array(z.string()).max(MAX_STOCK_PATHS),
  /** Asks who else writes to the paths or to these volumes, and for the anonymous volumes of a project of that name. */
  stack: z.object({ name: z.string(), volumes: z.array(z.string()) }).optional(),
});
const StockAnswer = z.object({
  /** The named ones. */
  volumes: z.array(FoundVolume).max(MAX_STOCK_VOLUMES),
  /** One for each path that was asked about. Null: it can't be told. */
  paths: z.array(PathKind.nullable()).max(MAX_STOCK_PATHS),
  /** The places in `paths` of the folders that have no file in or below them. */
  emptyPaths: z.array(z.int()).max(MAX_STOCK_PATHS).optional(),
  strangers: z.array(Stranger).max(MAX_STRANGERS).optional(),
});

export type PathKind = z.infer<typeof PathKind>;
/** `empty` is a directory too. */
export type PathState = PathKind | 'empty';
export type Stranger = z.infer<typeof Stranger>;
export type StockRequest = z.infer<typeof StockRequest>;
export type FoundVolume = z.infer<typeof FoundVolume>;
export type StockAnswer = z.infer<typeof StockAnswer>;

const NETWORK_TYPE = /^(nfs4?|cifs|smb3?|smbfs|ceph|glusterfs|lustre|9p|davfs|fuse\..+)$/;

export function isLocalVolume(driver = 'local', options: Record<string, string> = {}): boolean {
  return driver === 'local' && !NETWORK_TYPE.test(options.type ?? '') && !/(^|,)addr=/.test(options.o ?? '');
}

const SYSTEM_PATH =
  /^\/$|^\/(dev|proc|sys|run|var\/run|lib\/modules|var\/lib\/docker|tmp\/\.X11-unix)(\/|$)|^\/etc\/(localtime|timezone)$|\.sock(et)?$/;

/** Paths that are the host's workings, and the same on any other. */
export function isSystemPath(path: string): boolean {
  return SYSTEM_PATH.test(path);
}

/**
 * Whether a container looks like the one that a service takes over from, rather than a backup or a file server, which
 * would never leave. A like name alone counts only for data that the service is pinned to.
 */
export function isForerunner(stranger: Stranger, stack: string, shortName: string, isPinned: boolean): boolean {
  return stranger.project === stack || (isPinned && (stranger.service ?? stranger.container) === shortName);
}

/** The engine names them so. */
export function isAnonymous(volume: string): boolean {
  return /^[0-9a-f]{64}$/.test(volume);
}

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

export const TAKE_STOCK = call('stock', StockRequest, StockAnswer);

/** The anonymous volumes that tasks have had. */
export const LIST_ANONYMOUS = call(
  'anonymous',
  Done,
  z.array(z.object({ volume: VolumeName, stack: z.string(), service: z.string(), target: z.string() })),
);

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
